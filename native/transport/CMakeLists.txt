# The runtime's data path. It is a module of its own, since it needs Linux and the engines do not.
find_package(Threads REQUIRED)
file(GLOB rdma_sources CONFIGURE_DEPENDS rdma/*.cpp)
add_library(transport STATIC
  engine.cpp executor.cpp link.cpp matching.cpp plan.cpp reduce.cpp shm.cpp system.cpp tcp.cpp watchdog.cpp
  ${rdma_sources})
set_target_properties(transport PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
# These are small, and would each spend most of their time on the same headers.
set_source_files_properties(${rdma_sources} PROPERTIES UNITY_GROUP rdma)
set_target_properties(transport PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
target_include_directories(transport PUBLIC ..)
target_link_libraries(transport PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
railwright_options(transport)
# Without these two, loops that choose between floats are not vectorised. They change no result.
set_source_files_properties(reduce.cpp PROPERTIES COMPILE_OPTIONS "-fopenmp-simd;-fno-trapping-math")

nanobind_add_module(_transport NOMINSIZE NB_SUPPRESS_WARNINGS bindings.cpp)
target_link_libraries(_transport PRIVATE transport)
railwright_options(_transport)
set_target_properties(_transport PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
install(TARGETS _transport LIBRARY DESTINATION railwright)
