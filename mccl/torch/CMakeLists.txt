# What the wheel needs beyond the usual install.

# The backend travels as source: mccl_torch compiles it for the user's torch.
install(DIRECTORY backend DESTINATION . FILES_MATCHING PATTERN *.cpp PATTERN *.hpp)
# A wheel holds no links, so the library's file has the very name that programs ask for.
set_target_properties(mccl PROPERTIES VERSION ${PROJECT_VERSION_MAJOR})
