# What `cmake --install` gives. It works wherever its prefix is moved.
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/sailfin)

install(TARGETS sailfin sailfin_frontend EXPORT sailfin)
install(TARGETS sailfin_compiler DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(DIRECTORY include/sailfin TYPE INCLUDE)
install(FILES LICENSE NOTICE TYPE DOC)
if(TARGET sailfin_cli)
  install(TARGETS sailfin_cli)
endif()
if(TARGET sailfin_dropin)
  install(DIRECTORY ${PROJECT_BINARY_DIR}/sailfin-dropin TYPE LIB USE_SOURCE_PERMISSIONS)
endif()
if(TARGET sailfin_onnxruntime)
  set_property(TARGET sailfin_onnxruntime APPEND PROPERTY INSTALL_RPATH $ORIGIN)
  install(TARGETS sailfin_onnxruntime DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()

# Every dependency is private, so the list of targets is the whole package.
install(EXPORT sailfin NAMESPACE sailfin:: FILE sailfinConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(sailfinConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/sailfinConfigVersion.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/sailfin.pc.in sailfin.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/sailfin.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
