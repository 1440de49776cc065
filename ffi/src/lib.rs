//! What ash lacks: the loader's layer and driver interfaces, every command-buffer command, and struct shapes.
//!
//! `scripts/regenerate` writes the four generated modules. Layouts are those of 64-bit targets.

#[cfg(not(target_pointer_width = "64"))]
compile_error!("the generated layouts are those of 64-bit targets");

pub mod commands;
pub mod extensions;
pub mod heap;
#[allow(non_camel_case_types, non_snake_case, non_upper_case_globals, clippy::all)]
pub mod loader;
pub mod shapes;

/// What a deep copy has to know about a C type.
pub struct Shape {
    pub size: usize,
    /// Whether it starts with `sType` and `pNext`.
    pub chained: bool,
    pub pointers: &'static [Pointer],
}

impl Shape {
    /// A type with no pointers in it.
    pub const fn flat(size: usize) -> Self {
        Self { size, chained: false, pointers: &[] }
    }
}

/// A member that points at further data, or is null.
pub struct Pointer {
    pub offset: usize,
    pub element: &'static Shape,
    pub count: Count,
}

/// How many elements a [`Pointer`] leads to.
pub enum Count {
    One,
    /// As many as the `u32` member at this offset says.
    U32At(usize),
    /// As many as the `usize` member at this offset says.
    UsizeAt(usize),
    /// A C string, with its NUL.
    Text,
}

/// The size of a struct that may stand in a `pNext` chain, if the registry knew it.
pub fn chained_size(s_type: ash::vk::StructureType) -> Option<usize> {
    let index = shapes::CHAINED_SIZES.binary_search_by_key(&s_type.as_raw(), |&(s_type, _)| s_type).ok()?;
    Some(shapes::CHAINED_SIZES[index].1.into())
}

#[cfg(test)]
mod tests {
    use ash::vk::{self, TaggedStructure};

    fn agrees<T: TaggedStructure>() -> bool {
        super::chained_size(T::STRUCTURE_TYPE) == Some(size_of::<T>())
    }

    #[test]
    fn generated_sizes_agree_with_ash() {
        assert!(agrees::<vk::PhysicalDeviceFeatures2>());
        assert!(agrees::<vk::PhysicalDeviceVulkan12Features>());
        assert!(agrees::<vk::PhysicalDeviceVulkan12Properties>());
        assert!(agrees::<vk::PhysicalDeviceIDProperties>());
        assert!(agrees::<vk::PhysicalDeviceCudaKernelLaunchFeaturesNV>());
        assert!(agrees::<vk::ImportMemoryHostPointerInfoEXT>());
        assert!(agrees::<vk::TimelineSemaphoreSubmitInfo>());
        assert!(agrees::<vk::BufferUsageFlags2CreateInfoKHR>());
        assert!(agrees::<vk::FrameBoundaryEXT>());
        assert!(agrees::<super::heap::InheritedHeaps>() && agrees::<super::heap::Properties>());
        assert_eq!(super::shapes::BIND_HEAP_INFO_EXT.size, size_of::<super::heap::BindHeapInfo>());
    }
}
