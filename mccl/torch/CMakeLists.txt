# What the Python package needs in addition to the usual install.

# Every wheel contains the backend's source, so that mccl_torch can compile it for the user's torch.
install(DIRECTORY backend DESTINATION . FILES_MATCHING PATTERN *.cpp PATTERN *.hpp)
# A wheel cannot contain symbolic links, so the library's file is named after its soname.
set_target_properties(mccl PROPERTIES VERSION ${PROJECT_VERSION_MAJOR})
