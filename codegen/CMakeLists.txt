file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
# What includes LLVM's headers is slow to compile and link, so it is a library of its own.
list(FILTER sources EXCLUDE REGEX "/cpu/llvm/")
add_library(tile_codegen STATIC ${sources})
target_include_directories(tile_codegen PUBLIC ${PROJECT_SOURCE_DIR})

file(GLOB_RECURSE prelude CONFIGURE_DEPENDS print/*.cuh print/*.py)
embed_text(tile_codegen preludes ${prelude})

add_subdirectory(cpu/llvm)
