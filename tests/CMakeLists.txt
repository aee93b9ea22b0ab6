find_package(GTest REQUIRED)

add_custom_target(gtests)

# add_gtest(<folder> <libraries>...): one program, <folder>_tests, from the folder's sources.
function(add_gtest folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(sources)
    add_executable(${folder}_tests ${sources})
    target_compile_options(${folder}_tests PRIVATE -O0)
    target_link_libraries(${folder}_tests PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
    add_dependencies(gtests ${folder}_tests)
    add_test(NAME ${folder} COMMAND ${folder}_tests)
  endif()
endfunction()

add_gtest(codegen tile_codegen)
file(GLOB_RECURSE codegen_tests CONFIGURE_DEPENDS codegen/*_test.cpp)
target_sources(codegen_tests PRIVATE ${codegen_tests})
add_gtest(llvm tile_llvm)
target_sources(llvm_tests PRIVATE codegen/interpreter.cpp)
add_gtest(bundle tile_bundle torch_tile)
target_compile_definitions(bundle_tests PRIVATE
  VERSION_1_BUNDLE="${CMAKE_CURRENT_SOURCE_DIR}/bundle/version_1.bundle")
add_gtest(cache tile_cache)
add_gtest(simulator tile_simulator)
add_gtest(runtime tile_runtime tile_cuda)
# For the prelude, which tile_codegen embeds.
target_include_directories(simulator_tests PRIVATE ${PROJECT_BINARY_DIR})

add_subdirectory(fuzz)

# Triton, which PyTorch's GPU builds install, brings ROCm's headers.
find_python_package(triton triton_folder)
add_library(torch_hip SHARED hip/stand_in/torch_hip.cpp)
target_include_directories(torch_hip PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(torch_hip SYSTEM PUBLIC ${triton_folder}/backends/amd/include)
target_compile_definitions(torch_hip PUBLIC __HIP_PLATFORM_AMD__)
add_gtest(hip tile_binary torch_tile torch_hip)
