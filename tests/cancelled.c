/* Cancels a thread that waits inside Vulkan, which is how Wine ends a process's other threads. */
#define VK_ENABLE_BETA_EXTENSIONS
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>
#include <vulkan/vulkan.h>

static VkDevice device;
static VkFence fence;

static void *wait_for_good(void *unused) {
    vkWaitForFences(device, 1, &fence, VK_TRUE, UINT64_MAX);
    return unused;
}

int main(void) {
    VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_2};
    VkInstanceCreateInfo instance_info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
    VkInstance instance;
    VkPhysicalDevice physical;
    uint32_t count = 1;
    if (vkCreateInstance(&instance_info, NULL, &instance) || vkEnumeratePhysicalDevices(instance, &count, &physical) < 0)
        return 1;

    const char *extension = VK_NV_CUDA_KERNEL_LAUNCH_EXTENSION_NAME;
    float priority = 1;
    VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1, .pQueuePriorities = &priority};
    VkDeviceCreateInfo device_info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .queueCreateInfoCount = 1, .pQueueCreateInfos = &queue,
                                      .enabledExtensionCount = 1, .ppEnabledExtensionNames = &extension};
    VkFenceCreateInfo fence_info = {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    if (vkCreateDevice(physical, &device_info, NULL, &device) || vkCreateFence(device, &fence_info, NULL, &fence))
        return 2;

    /* The request takes effect in the driver's wait, whether that has begun by now or not. */
    pthread_t thread;
    void *result;
    alarm(20);
    if (pthread_create(&thread, NULL, wait_for_good, NULL) || pthread_cancel(thread) || pthread_join(thread, &result))
        return 3;
    puts(result == PTHREAD_CANCELED ? "cancelled" : "returned");
    return 0;
}
