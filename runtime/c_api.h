// Doppio for C, and for every language that can call it. docs/c.md has an example.
//
// A function that can fail returns NULL, or an error that the caller frees. It then has changed
// none of its results. Each `free` takes NULL.
#pragma once

// NOLINTBEGIN(modernize-*, readability-identifier-naming)
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// It rises when functions are added. Those that exist do not change.
#define DOPPIO_C_VERSION 1
int32_t doppio_c_version(void);

typedef struct doppio_error doppio_error;
const char* doppio_error_message(const doppio_error* error);
void doppio_error_free(doppio_error* error);

// The numbers are DLPack's.
#define DOPPIO_CPU 1
#define DOPPIO_CUDA 2
#define DOPPIO_INT 0
#define DOPPIO_UINT 1
#define DOPPIO_FLOAT 2
#define DOPPIO_BFLOAT 4
#define DOPPIO_BOOL 6

// It owns nothing. It is laid out as DLPack's DLTensor, so a pointer to either may be cast to the
// other.
typedef struct doppio_tensor {
  void* data;
  int32_t device_type;
  int32_t device_id;
  int32_t rank;
  uint8_t kind;
  uint8_t bits;
  uint16_t lanes;  // 1.
  const int64_t* shape;
  const int64_t* strides;  // In elements; NULL for row-major order.
  uint64_t byte_offset;
} doppio_tensor;

typedef struct doppio_named_tensor {
  const char* name;
  const doppio_tensor* tensor;
} doppio_named_tensor;

// A net and its weights, for many threads at once. `file` is an ONNX model or a net. Each option is
// "NAME=VALUE", as net_runner's flag: init_net, device and threads; and, as often as needed,
// weights, plugins, output and state.
typedef struct doppio_model doppio_model;
doppio_error* doppio_model_load(const char* file, const char* const* options, size_t num_options,
                                doppio_model** model);
// JSON, which lives as long as the model: its "inputs", "outputs" and "metadata".
const char* doppio_model_description(const doppio_model* model);
void doppio_model_free(doppio_model* model);

// What one stream of runs carries from each to the next. One run at a time may use it.
typedef struct doppio_state doppio_state;
doppio_error* doppio_state_new(const doppio_model* model, doppio_state** state);
doppio_error* doppio_state_copy(const doppio_state* state, doppio_state** copy);
doppio_error* doppio_state_reset(doppio_state* state);
void doppio_state_free(doppio_state* state);

// Reads the inputs where they are, and returns when the work is done. It writes the outputs that
// `buffers` names into those, which are contiguous. `state` and `results` may be NULL.
typedef struct doppio_results doppio_results;
doppio_error* doppio_run(const doppio_model* model, doppio_state* state,
                         const doppio_named_tensor* inputs, size_t num_inputs,
                         const doppio_named_tensor* buffers, size_t num_buffers,
                         doppio_results** results);
// An output, on the device that computed it. It may be read until the results are freed.
doppio_error* doppio_results_get(const doppio_results* results, const char* name,
                                 doppio_tensor* tensor);
void doppio_results_free(doppio_results* results);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*, readability-identifier-naming)
