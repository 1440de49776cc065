// Vulkan's header, with what a launch needs of VK_NV_cuda_kernel_launch. Headers before 1.3.269, such as Debian 12's,
// lack the extension, and recent ones count it as provisional.
#pragma once

#define VK_ENABLE_BETA_EXTENSIONS
#include <vulkan/vulkan.h>

#ifndef VK_NV_cuda_kernel_launch
#define VK_NV_CUDA_KERNEL_LAUNCH_EXTENSION_NAME "VK_NV_cuda_kernel_launch"

#define VK_STRUCTURE_TYPE_CUDA_MODULE_CREATE_INFO_NV ((VkStructureType)1000307000)
#define VK_STRUCTURE_TYPE_CUDA_FUNCTION_CREATE_INFO_NV ((VkStructureType)1000307001)
#define VK_STRUCTURE_TYPE_CUDA_LAUNCH_INFO_NV ((VkStructureType)1000307002)
#define VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_CUDA_KERNEL_LAUNCH_FEATURES_NV ((VkStructureType)1000307003)

typedef struct {
    VkStructureType sType;
    void *pNext;
    VkBool32 cudaKernelLaunchFeatures;
} VkPhysicalDeviceCudaKernelLaunchFeaturesNV;

// The rest is laid out as in VK_NVX_binary_import, which the older headers have.
typedef VkCuModuleNVX VkCudaModuleNV;
typedef VkCuFunctionNVX VkCudaFunctionNV;
typedef VkCuModuleCreateInfoNVX VkCudaModuleCreateInfoNV;
typedef VkCuFunctionCreateInfoNVX VkCudaFunctionCreateInfoNV;
typedef VkCuLaunchInfoNVX VkCudaLaunchInfoNV;
typedef PFN_vkCreateCuModuleNVX PFN_vkCreateCudaModuleNV;
typedef PFN_vkCreateCuFunctionNVX PFN_vkCreateCudaFunctionNV;
typedef PFN_vkDestroyCuModuleNVX PFN_vkDestroyCudaModuleNV;
typedef PFN_vkDestroyCuFunctionNVX PFN_vkDestroyCudaFunctionNV;
typedef PFN_vkCmdCuLaunchKernelNVX PFN_vkCmdCudaLaunchKernelNV;
#endif
