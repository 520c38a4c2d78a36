#pragma once

// Marks what libdoppio exports. Everything else in it is hidden.
#define DOPPIO_API __attribute__((visibility("default")))
