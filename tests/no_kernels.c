// Makes a device with no launch extension, for scripts/full/tools. vkcube would do, but RenderDoc refuses one of its
// instance extensions when it is loaded as an explicit layer.

#include <stdio.h>
#include <vulkan/vulkan.h>

int main(void) {
    VkInstance instance;
    VkInstanceCreateInfo instance_info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO};
    if (vkCreateInstance(&instance_info, NULL, &instance) != VK_SUCCESS) return 1;
    VkPhysicalDevice physical;
    uint32_t count = 1;
    if (vkEnumeratePhysicalDevices(instance, &count, &physical) < 0 || count == 0) return 1;

    VkDevice device;
    VkDeviceQueueCreateInfo queue_info = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1,
                                          .pQueuePriorities = &(float){1}};
    VkDeviceCreateInfo device_info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .queueCreateInfoCount = 1,
                                      .pQueueCreateInfos = &queue_info};
    if (vkCreateDevice(physical, &device_info, NULL, &device) != VK_SUCCESS) return 1;
    vkDestroyDevice(device, NULL);
    vkDestroyInstance(instance, NULL);
    puts("made a device");
}
