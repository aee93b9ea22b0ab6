# embed_text(<target> <name> <files>...) writes the header "embedded/<name>.h". It has the text of
# each file as a constant: that of types.cuh is `embedded::types_cuh`.
function(embed_text target name)
  set(constants "")
  foreach(file IN LISTS ARGN)
    get_filename_component(file_name ${file} NAME)
    string(MAKE_C_IDENTIFIER ${file_name} constant)
    file(READ ${file} text)
    string(APPEND constants
           "inline constexpr std::string_view ${constant} = R\"embedded(${text})embedded\";\n")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  endforeach()
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/embedded/${name}.h @ONLY CONTENT
       "#pragma once\n#include <string_view>\nnamespace tile::embedded {\n@constants@}\n")
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR})
endfunction()
