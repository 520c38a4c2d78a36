doppio_sources(doppio_objects cores.cc deadline.cc world.cc)

if(MPI_CXX_FOUND)
  add_library(doppio_mpi MODULE mpi.cc)
  target_link_libraries(doppio_mpi PRIVATE doppio doppio_settings MPI::MPI_CXX)
  target_link_options(doppio_mpi PRIVATE LINKER:--no-undefined)
endif()
