# Adds kernels/<name>.cpp, the only file that is compiled with the flags that follow.
function(instruction_set name vector_bytes)
  set(source kernels/${name}.cpp)
  set(flags ${ARGN})
  if(HALFTILE_MODEL AND flags)
    set(flags -O1 -Wno-psabi -I${PROJECT_SOURCE_DIR}/tests/native/model)
  endif()
  target_sources(halftile PRIVATE ${source})
  set_source_files_properties(${source} PROPERTIES
    COMPILE_OPTIONS "${flags}" COMPILE_DEFINITIONS HALFTILE_VECTOR_BYTES=${vector_bytes})
endfunction()

instruction_set(portable 16)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma)
  set(avx512 ${avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl)
  instruction_set(avx2 32 ${avx2})
  instruction_set(avx_vnni 32 ${avx2} -mavxvnni)
  instruction_set(avx512 64 ${avx512})
  instruction_set(avx512_vnni 64 ${avx512} -mavx512vnni)
  instruction_set(avx512_bf16 64 ${avx512} -mavx512bf16)
  instruction_set(amx 32 ${avx2})  # its tile instructions are in assembly, which needs no flag
endif()
