# find_package(flexsc) gives the targets flexsc::flexsc and flexsc::static.
get_filename_component(_flexsc_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET flexsc::flexsc)
    add_library(flexsc::flexsc SHARED IMPORTED)
    set_target_properties(flexsc::flexsc PROPERTIES
        IMPORTED_LOCATION "${_flexsc_prefix}/lib/libflexsc.so.0"
        IMPORTED_SONAME libflexsc.so.0
        INTERFACE_INCLUDE_DIRECTORIES "${_flexsc_prefix}/include")

    add_library(flexsc::static STATIC IMPORTED)
    set_target_properties(flexsc::static PROPERTIES
        IMPORTED_LOCATION "${_flexsc_prefix}/lib/libflexsc.a"
        INTERFACE_INCLUDE_DIRECTORIES "${_flexsc_prefix}/include"
        INTERFACE_LINK_LIBRARIES -pthread)
endif()

unset(_flexsc_prefix)
