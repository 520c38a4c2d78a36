// A plug-in that calls a function which no library has.

void FunctionOfAnotherVersion();

extern "C" __attribute__((visibility("default"))) void doppio_plugin() {
  FunctionOfAnotherVersion();
}
