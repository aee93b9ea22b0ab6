find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

# Finds a package's folder without importing it, which for PyTorch takes seconds.
function(find_python_package name variable)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
      "import importlib.util as u; print(u.find_spec('${name}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} ${folder} PARENT_SCOPE)
endfunction()

find_python_package(torch torch_folder)
find_python_package(nanobind nanobind_folder)
find_package(nanobind 3 CONFIG REQUIRED PATHS ${nanobind_folder}/cmake NO_DEFAULT_PATH)

# LibTorch's stable ABI. With the target version set, its other headers refuse to compile.
add_library(tile_torch INTERFACE)
target_include_directories(tile_torch SYSTEM INTERFACE ${torch_folder}/include)
target_compile_definitions(tile_torch INTERFACE TORCH_TARGET_VERSION=0x020b000000000000)
target_link_libraries(tile_torch INTERFACE ${torch_folder}/lib/libtorch_cpu.so)

option(TILE_LINK_IN_TREE "Link the extension into python/torch_tile, to run from the sources" ON)

add_subdirectory(binary)
add_subdirectory(bundle)
add_subdirectory(cache)
add_subdirectory(cpu)
add_subdirectory(cuda)
add_subdirectory(gpu)
add_subdirectory(hip)
add_subdirectory(library)
add_subdirectory(runtime)
add_subdirectory(simulator)

file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_C BACKEND_MODULE nanobind_backend NOMINSIZE NB_SUPPRESS_WARNINGS ${bindings})
target_link_libraries(_C PRIVATE tile_bundle torch_tile)
target_link_options(_C PRIVATE LINKER:--exclude-libs,ALL LINKER:--gc-sections
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/bindings/exports.map)
set_target_properties(_C PROPERTIES INSTALL_RPATH "$ORIGIN/lib;$ORIGIN/../torch/lib")
install(TARGETS _C LIBRARY DESTINATION torch_tile)

if(TILE_LINK_IN_TREE)
  add_custom_command(TARGET _C POST_BUILD COMMAND ${CMAKE_COMMAND} -E create_symlink
    $<TARGET_FILE:_C> ${PROJECT_SOURCE_DIR}/python/torch_tile/$<TARGET_FILE_NAME:_C>)
endif()
