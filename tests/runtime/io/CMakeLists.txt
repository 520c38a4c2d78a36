doppio_test(files_test SOURCES net_file_test.cc tensor_file_test.cc)
