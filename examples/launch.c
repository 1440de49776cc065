// Launches a CUDA kernel from a Vulkan command buffer, and prints what it wrote.
//
//   cc examples/launch.c -o launch -lvulkan
//   cuvee run -- ./launch examples/squares.ptx

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda_kernel_launch.h"

#define COUNT 8
#define CHECK(call) require((call) == VK_SUCCESS, #call " failed")
#define LOAD(name) PFN_##name name = (PFN_##name)vkGetDeviceProcAddr(device, #name)

static void require(int condition, const char *otherwise) {
    if (condition) return;
    fprintf(stderr, "launch: %s\n", otherwise);
    exit(1);
}

static VkPhysicalDevice find_device(VkInstance instance) {
    static VkExtensionProperties offered[1024];
    VkPhysicalDevice devices[16];
    uint32_t device_count = 16;
    vkEnumeratePhysicalDevices(instance, &device_count, devices);
    for (uint32_t d = 0; d < device_count; d++) {
        uint32_t count = 1024;
        vkEnumerateDeviceExtensionProperties(devices[d], NULL, &count, offered);
        for (uint32_t e = 0; e < count; e++)
            if (!strcmp(offered[e].extensionName, VK_NV_CUDA_KERNEL_LAUNCH_EXTENSION_NAME)) return devices[d];
    }
    return VK_NULL_HANDLE;
}

static uint32_t find_host_memory(VkPhysicalDevice physical, uint32_t allowed) {
    VkMemoryPropertyFlags wanted = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    VkPhysicalDeviceMemoryProperties memory;
    vkGetPhysicalDeviceMemoryProperties(physical, &memory);
    uint32_t type = 0; // Vulkan promises that there is one.
    while (!(allowed >> type & 1) || (memory.memoryTypes[type].propertyFlags & wanted) != wanted) type++;
    return type;
}

int main(int argc, char **argv) {
    static char ptx[1 << 16];
    FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
    require(file != NULL, "give the path of squares.ptx");
    size_t ptx_size = fread(ptx, 1, sizeof ptx - 1, file) + 1; // With its NUL.
    fclose(file);

    // A device with the extension, and with buffer addresses. Its first queue family can compute.
    VkInstance instance;
    VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_2};
    VkInstanceCreateInfo instance_info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                          .pApplicationInfo = &application};
    CHECK(vkCreateInstance(&instance_info, NULL, &instance));
    VkPhysicalDevice physical = find_device(instance);
    require(physical != VK_NULL_HANDLE, "no device offers VK_NV_cuda_kernel_launch; start me with `cuvee run --`");

    VkPhysicalDeviceCudaKernelLaunchFeaturesNV launches = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_CUDA_KERNEL_LAUNCH_FEATURES_NV, .cudaKernelLaunchFeatures = VK_TRUE};
    VkPhysicalDeviceVulkan12Features features = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
                                                 .pNext = &launches, .bufferDeviceAddress = VK_TRUE};
    VkDeviceQueueCreateInfo queue_info = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1,
                                          .pQueuePriorities = &(float){1}};
    VkDeviceCreateInfo device_info = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .pNext = &features,
        .queueCreateInfoCount = 1, .pQueueCreateInfos = &queue_info, .enabledExtensionCount = 1,
        .ppEnabledExtensionNames = (const char *[]){VK_NV_CUDA_KERNEL_LAUNCH_EXTENSION_NAME}};
    VkDevice device;
    VkQueue queue;
    CHECK(vkCreateDevice(physical, &device_info, NULL, &device));
    vkGetDeviceQueue(device, 0, 0, &queue);
    LOAD(vkCreateCudaModuleNV);
    LOAD(vkCreateCudaFunctionNV);
    LOAD(vkCmdCudaLaunchKernelNV);
    LOAD(vkDestroyCudaFunctionNV);
    LOAD(vkDestroyCudaModuleNV);

    // The kernel.
    VkCudaModuleNV module;
    VkCudaModuleCreateInfoNV module_info = {.sType = VK_STRUCTURE_TYPE_CUDA_MODULE_CREATE_INFO_NV,
                                            .dataSize = ptx_size, .pData = ptx};
    CHECK(vkCreateCudaModuleNV(device, &module_info, NULL, &module));
    VkCudaFunctionNV function;
    VkCudaFunctionCreateInfoNV function_info = {.sType = VK_STRUCTURE_TYPE_CUDA_FUNCTION_CREATE_INFO_NV,
                                                .module = module, .pName = "squares"};
    CHECK(vkCreateCudaFunctionNV(device, &function_info, NULL, &function));

    // An ordinary buffer. Its device address is the kernel's pointer.
    VkBuffer buffer;
    VkBufferCreateInfo buffer_info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = COUNT * sizeof(uint32_t),
                                      .usage = VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT};
    CHECK(vkCreateBuffer(device, &buffer_info, NULL, &buffer));
    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(device, buffer, &needs);
    VkMemoryAllocateFlagsInfo flags = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                       .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkMemoryAllocateInfo memory_info = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, .pNext = &flags,
                                        .allocationSize = needs.size,
                                        .memoryTypeIndex = find_host_memory(physical, needs.memoryTypeBits)};
    VkDeviceMemory memory;
    CHECK(vkAllocateMemory(device, &memory_info, NULL, &memory));
    CHECK(vkBindBufferMemory(device, buffer, memory, 0));
    VkBufferDeviceAddressInfo address_info = {.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, .buffer = buffer};
    VkDeviceAddress address = vkGetBufferDeviceAddress(device, &address_info);

    VkCommandPool pool;
    VkCommandPoolCreateInfo pool_info = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO};
    CHECK(vkCreateCommandPool(device, &pool_info, NULL, &pool));
    VkCommandBuffer commands;
    VkCommandBufferAllocateInfo commands_info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                                 .commandPool = pool, .commandBufferCount = 1};
    CHECK(vkAllocateCommandBuffers(device, &commands_info, &commands));

    // The launch, with one pointer for each argument, and a barrier that lets the host read the result.
    uint32_t count = COUNT;
    VkCudaLaunchInfoNV launch = {.sType = VK_STRUCTURE_TYPE_CUDA_LAUNCH_INFO_NV, .function = function,
                                 .gridDimX = 1, .gridDimY = 1, .gridDimZ = 1,
                                 .blockDimX = 32, .blockDimY = 1, .blockDimZ = 1,
                                 .paramCount = 2, .pParams = (const void *[]){&address, &count}};
    VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER, .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
                               .dstAccessMask = VK_ACCESS_HOST_READ_BIT};
    VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    CHECK(vkBeginCommandBuffer(commands, &begin));
    vkCmdCudaLaunchKernelNV(commands, &launch);
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &barrier, 0,
                         NULL, 0, NULL);
    CHECK(vkEndCommandBuffer(commands));
    VkSubmitInfo submit = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1,
                           .pCommandBuffers = &commands};
    CHECK(vkQueueSubmit(queue, 1, &submit, VK_NULL_HANDLE));
    CHECK(vkQueueWaitIdle(queue));

    void *squares;
    CHECK(vkMapMemory(device, memory, 0, VK_WHOLE_SIZE, 0, &squares));
    printf("squares:");
    for (int i = 0; i < COUNT; i++) printf(" %u", ((uint32_t *)squares)[i]);
    printf("\n");

    vkDestroyCommandPool(device, pool, NULL);
    vkDestroyBuffer(device, buffer, NULL);
    vkFreeMemory(device, memory, NULL);
    vkDestroyCudaFunctionNV(device, function, NULL);
    vkDestroyCudaModuleNV(device, module, NULL);
    vkDestroyDevice(device, NULL);
    vkDestroyInstance(instance, NULL);
}
