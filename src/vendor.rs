//! The vendor ID that `CUVEE_VENDOR` reports in place of the driver's.
//!
//! Only answers to the program change. The layer's own decisions go by what it has asked of the driver below it.

use ash::vk;

pub const NVIDIA: u32 = 0x10de;

/// The two IDs of a physical device whose vendor is reported as another. They differ.
#[derive(Clone, Copy)]
pub struct VendorSwap {
    pub drivers: u32,
    pub reported: u32,
}

impl VendorSwap {
    /// Changes a pipeline cache that the driver has written. A program checks its header against the device's
    /// properties, and would throw away every cache that named another vendor.
    pub fn cache_for_program(self, data: &mut [u8]) {
        replace_vendor(data, self.drivers, self.reported);
    }

    /// Undoes that, since the driver makes the same check.
    pub fn cache_for_driver(self, data: &mut [u8]) {
        replace_vendor(data, self.reported, self.drivers);
    }
}

/// `VkPipelineCacheHeaderVersionOne` starts with its size, its version and the vendor, each little-endian. Any other
/// data is left for the driver to judge.
fn replace_vendor(data: &mut [u8], from: u32, to: u32) {
    if let [_size, version, vendor, ..] = data.as_chunks_mut().0
        && i32::from_le_bytes(*version) == vk::PipelineCacheHeaderVersion::ONE.as_raw()
        && u32::from_le_bytes(*vendor) == from
    {
        *vendor = to.to_le_bytes();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_header_with_the_expected_vendor_is_changed() {
        let bytes = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
        let for_driver = |words: &[u32]| {
            let mut data = bytes(words);
            VendorSwap { drivers: 0x1002, reported: NVIDIA }.cache_for_driver(&mut data);
            data
        };
        assert_eq!(for_driver(&[32, 1, NVIDIA, NVIDIA]), bytes(&[32, 1, 0x1002, NVIDIA]));
        for other in [&[32, 1, 0x1002, 7][..], &[32, 1, 0x8086, 7], &[32, 2, NVIDIA, 7], &[32, 1], &[]] {
            assert_eq!(for_driver(other), bytes(other));
        }
    }
}
