# Every library comes from the system's packages; scripts/install-dependencies names them.

find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
# From version 22 on, only protobuf's own package knows of Abseil.
set(protobuf_MODULE_COMPATIBLE ON)
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf QUIET)
endif()
find_package(gflags QUIET)
find_package(nlohmann_json QUIET)

find_package(PkgConfig QUIET)
if(PkgConfig_FOUND)
  pkg_check_modules(libglog IMPORTED_TARGET libglog)
  pkg_check_modules(highway IMPORTED_TARGET libhwy)
  pkg_check_modules(sleef IMPORTED_TARGET sleef)
  pkg_check_modules(libzip IMPORTED_TARGET libzip)
  pkg_check_modules(zlib IMPORTED_TARGET zlib)
  pkg_check_modules(turbojpeg IMPORTED_TARGET libturbojpeg)
  pkg_check_modules(png IMPORTED_TARGET libpng)
  pkg_check_modules(exif IMPORTED_TARGET libexif)
endif()
find_library(DOPPIO_CSV_LIBRARY csv)

# glog 0.7 has no file for pkg-config.
set(DOPPIO_GLOG PkgConfig::libglog)
if(NOT libglog_FOUND)
  find_package(glog CONFIG QUIET)
  set(libglog_FOUND ${glog_FOUND})
  set(DOPPIO_GLOG glog::glog)
endif()

# Takes pairs of a variable and the package that sets it, and names all that are missing at once.
function(doppio_require_packages)
  set(missing "")
  while(ARGN)
    list(POP_FRONT ARGN variable package)
    if(NOT ${variable})
      string(APPEND missing " ${package}")
    endif()
  endwhile()
  if(missing)
    message(FATAL_ERROR "Doppio's build needs packages that are missing. On Debian and Ubuntu:\n"
                        "  apt-get install${missing}")
  endif()
endfunction()
doppio_require_packages(
  Protobuf_FOUND libprotobuf-dev
  Protobuf_PROTOC_EXECUTABLE protobuf-compiler
  gflags_FOUND libgflags-dev
  nlohmann_json_FOUND nlohmann-json3-dev
  PkgConfig_FOUND pkgconf
  libglog_FOUND libgoogle-glog-dev
  highway_FOUND libhwy-dev
  sleef_FOUND libsleef-dev
  libzip_FOUND libzip-dev
  zlib_FOUND zlib1g-dev
  turbojpeg_FOUND libturbojpeg0-dev
  png_FOUND libpng-dev
  exif_FOUND libexif-dev
  DOPPIO_CSV_LIBRARY libcsv-dev)

if(DOPPIO_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI 3 QUIET COMPONENTS CXX)
  if(NOT MPI_CXX_FOUND)
    message(STATUS "No MPI: building for one process alone")
  endif()
endif()

if(DOPPIO_CUDA)
  # For a project that requires 3.25, Debian 12's CMake fails on a toolkit without nvToolsExt.
  set(CMAKE_MINIMUM_REQUIRED_VERSION 3.24)
  find_package(CUDAToolkit QUIET)
  if(CUDAToolkit_FOUND AND CUDAToolkit_VERSION VERSION_LESS 12.4)
    message(WARNING "The CUDA Toolkit ${CUDAToolkit_VERSION} is too old: Doppio needs 12.4 or "
                    "later, and is building for the CPU alone")
    set(CUDAToolkit_FOUND FALSE)
  elseif(CUDAToolkit_FOUND)
    if(NOT CMAKE_CUDA_COMPILER)
      set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
    endif()
    if(NOT DEFINED CMAKE_CUDA_COMPILER_LAUNCHER)
      set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
    endif()
    set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
    if(NOT CMAKE_CUDA_ARCHITECTURES)
      set(CMAKE_CUDA_ARCHITECTURES $ENV{CUDAARCHS})
    endif()
    if(CMAKE_CUDA_ARCHITECTURES)
      enable_language(CUDA)
    else()
      # Machine code also runs on the later cards of its major version. Any other takes the PTX.
      set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
      if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
        list(APPEND CMAKE_CUDA_ARCHITECTURES 100-real 120-real)
      endif()
      enable_language(CUDA)  # It looks for this machine's cards.
      if(NOT DOPPIO_EVERY_GPU AND CMAKE_CUDA_ARCHITECTURES_NATIVE MATCHES "^[0-9]")
        set(CMAKE_CUDA_ARCHITECTURES ${CMAKE_CUDA_ARCHITECTURES_NATIVE})
      endif()
    endif()
  else()
    message(STATUS "No CUDA Toolkit: building for the CPU alone")
  endif()
endif()
