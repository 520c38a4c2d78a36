#include <stdio.h>
#include <stdlib.h>

#include "doppio/runtime/c_api.h"

static void Check(doppio_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", doppio_error_message(error));
  exit(1);
}

int main(int argc, char** argv) {
  if (argc != 2 || doppio_c_version() < DOPPIO_C_VERSION) return 1;
  const char* options[] = {"state=total=before", "output=total"};
  doppio_model* model;
  doppio_state* state;
  Check(doppio_model_load(argv[1], options, 2, &model));
  Check(doppio_state_new(model, &state));

  float numbers[] = {1, 2};
  float totals[2];
  const int64_t shape[] = {2};
  doppio_tensor x = {numbers, DOPPIO_CPU, 0, 1, DOPPIO_FLOAT, 32, 1, shape, NULL, 0};
  doppio_tensor total = x;
  total.data = totals;
  const doppio_named_tensor input = {"x", &x};
  const doppio_named_tensor buffer = {"total", &total};
  for (int run = 0; run < 2; ++run) {
    Check(doppio_run(model, state, &input, 1, &buffer, 1, NULL));
    printf("%g %g\n", totals[0], totals[1]);
  }

  // A copy goes on by itself, and a run that fails changes no state.
  doppio_state* copy;
  Check(doppio_state_copy(state, &copy));
  Check(doppio_state_reset(state));
  x.kind = DOPPIO_INT;
  doppio_error* error = doppio_run(model, copy, &input, 1, NULL, 0, NULL);
  printf("refused: %s\n", doppio_error_message(error));
  doppio_error_free(error);
  x.kind = DOPPIO_FLOAT;
  doppio_state* states[] = {copy, state};
  for (int i = 0; i < 2; ++i) {
    doppio_results* results;
    Check(doppio_run(model, states[i], &input, 1, NULL, 0, &results));
    Check(doppio_results_get(results, "total", &total));
    printf("%g\n", ((const float*)total.data)[1]);
    doppio_results_free(results);
    doppio_state_free(states[i]);
  }
  doppio_model_free(model);
  return 0;
}
