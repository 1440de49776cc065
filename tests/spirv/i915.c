// Preloaded, this poses as an Intel GPU on the i915 kernel driver, so that ANV starts and compiles. Nothing executes.
// Debian has such libraries only for AMD and NVIDIA. INTEL_PCI_ID, in hexadecimal, chooses the GPU.

#define _GNU_SOURCE
#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <i915_drm.h>
#include <xf86drm.h>

enum { SUBSLICES = 4, UNITS_PER_SUBSLICE = 16 };

// ANV opens the render node, which is /dev/null here. Its descriptor is whichever last got a request for a GPU.
static atomic_int node = -1;

static uint16_t pci_id(void) { return strtoul(getenv("INTEL_PCI_ID"), NULL, 16); }

static uint32_t new_handle(void) {
    static atomic_uint last;
    return ++last;
}

static drmDevicePtr the_device(void) {
    static char *paths[DRM_NODE_MAX] = {[DRM_NODE_RENDER] = "/dev/null"};
    static drmPciBusInfo slot = {.dev = 2};
    static drmPciDeviceInfo ids = {.vendor_id = 0x8086};
    static drmDevice device = {paths, 1 << DRM_NODE_RENDER, DRM_BUS_PCI, {.pci = &slot}, {.pci = &ids}};
    ids.device_id = pci_id();
    return &device;
}

int drmGetDevices2(uint32_t flags, drmDevicePtr devices[], int room) {
    if (devices && room > 0) devices[0] = the_device();
    return 1;
}

int drmGetDevice2(int fd, uint32_t flags, drmDevicePtr *device) {
    *device = the_device();
    return 0;
}

drmVersionPtr drmGetVersion(int fd) {
    static drmVersion version = {.version_major = 1, .version_minor = 6, .name_len = 4, .name = "i915"};
    return &version;
}

// What the three above give is static.
void drmFreeDevices(drmDevicePtr devices[], int count) {}
void drmFreeDevice(drmDevicePtr *device) {}
void drmFreeVersion(drmVersionPtr version) {}

// A buffer object is fresh memory each time that it is mapped.
void *mmap64(void *address, size_t size, int protection, int flags, int fd, off64_t offset) {
    if (fd < 0 || fd != node) return (void *)syscall(SYS_mmap, address, size, protection, flags, fd, offset);
    return (void *)syscall(SYS_mmap, address, size, protection, flags | MAP_ANONYMOUS, -1, 0);
}

// A query is made twice: with a length of 0 to learn the size, and then for the answer.
static void answer(struct drm_i915_query_item *item, const void *head, size_t head_size, const void *tail,
                   size_t tail_size) {
    if (item->length) memcpy(mempcpy((void *)item->data_ptr, head, head_size), tail, tail_size);
    item->length = head_size + tail_size;
}

static void query(struct drm_i915_query_item *item) {
    switch (item->query_id) {
    case DRM_I915_QUERY_ENGINE_INFO: {
        struct drm_i915_query_engine_info head = {.num_engines = 1};
        struct drm_i915_engine_info engine = {.engine.engine_class = I915_ENGINE_CLASS_RENDER};
        return answer(item, &head, sizeof head, &engine, sizeof engine);
    }
    case DRM_I915_QUERY_MEMORY_REGIONS: {
        struct drm_i915_query_memory_regions head = {.num_regions = 1};
        struct drm_i915_memory_region_info system = {.probed_size = 8ull << 30, .unallocated_size = -1};
        return answer(item, &head, sizeof head, &system, sizeof system);
    }
    case DRM_I915_QUERY_TOPOLOGY_INFO:
    case DRM_I915_QUERY_GEOMETRY_SUBSLICES: {
        // Bit masks: of the slices, of the one slice's subslices, and of each subslice's execution units.
        struct {
            uint8_t slices, subslices;
            uint16_t units[SUBSLICES];
        } masks = {1, (1 << SUBSLICES) - 1, {[0 ... SUBSLICES - 1] = (1 << UNITS_PER_SUBSLICE) - 1}};
        struct drm_i915_query_topology_info head = {
            .max_slices = 1, .max_subslices = SUBSLICES, .max_eus_per_subslice = UNITS_PER_SUBSLICE,
            .subslice_offset = 1, .subslice_stride = 1, .eu_offset = 2, .eu_stride = sizeof masks.units[0],
        };
        return answer(item, &head, sizeof head, &masks, sizeof masks);
    }
    default:
        item->length = -EINVAL;
    }
}

static int parameter(int name) {
    switch (name) {
    case I915_PARAM_CHIPSET_ID: return pci_id();
    case I915_PARAM_CS_TIMESTAMP_FREQUENCY: return 19200000;
    case I915_PARAM_MMAP_GTT_VERSION: return 4;
    case I915_PARAM_PERF_REVISION: return 0;
    default: return 1; // Nearly all others ask whether the kernel has a feature.
    }
}

// Every request to the GPU succeeds. Those that are not named here need no answer.
int ioctl(int fd, unsigned long request, ...) {
    va_list list;
    va_start(list, request);
    void *data = va_arg(list, void *);
    va_end(list);
    if (_IOC_TYPE(request) != DRM_IOCTL_BASE) return syscall(SYS_ioctl, fd, request, data);

    node = fd;
    switch ((unsigned)request) {
    case DRM_IOCTL_GET_CAP: ((struct drm_get_cap *)data)->value = 1; break;
    case DRM_IOCTL_SYNCOBJ_CREATE: ((struct drm_syncobj_create *)data)->handle = new_handle(); break;
    case DRM_IOCTL_I915_GEM_CREATE: ((struct drm_i915_gem_create *)data)->handle = new_handle(); break;
    case DRM_IOCTL_I915_GEM_CREATE_EXT: ((struct drm_i915_gem_create_ext *)data)->handle = new_handle(); break;
    case DRM_IOCTL_I915_GEM_CONTEXT_CREATE:
    case DRM_IOCTL_I915_GEM_CONTEXT_CREATE_EXT: ((struct drm_i915_gem_context_create *)data)->ctx_id = new_handle(); break;
    case DRM_IOCTL_I915_GEM_CONTEXT_GETPARAM:
        // ANV asks only for the size of the address space.
        ((struct drm_i915_gem_context_param *)data)->value = 1ull << 48;
        break;
    case DRM_IOCTL_I915_GETPARAM: {
        struct drm_i915_getparam *asked = data;
        *asked->value = parameter(asked->param);
        break;
    }
    case DRM_IOCTL_I915_QUERY: {
        struct drm_i915_query *asked = data;
        for (unsigned i = 0; i < asked->num_items; i++) query((struct drm_i915_query_item *)asked->items_ptr + i);
        break;
    }
    }
    return 0;
}
