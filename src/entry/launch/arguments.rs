//! Reads a launch's arguments from its lists.

use std::{ptr, slice};

use super::abi::{LaunchInfo, slot};
use crate::{
    kernel::{BadLaunch, Signature},
    launch::tag::{BUFFER, END, SIZE},
    settings::ClientAbi,
};

/// Replaces `out` with the launch's argument bytes. When both lists are passed, `pExtras` wins.
///
/// # Safety
/// The lists, and what their elements point at, must be readable as far as their counts and tags say.
pub unsafe fn read(
    signature: &Signature,
    info: &LaunchInfo,
    abi: ClientAbi,
    out: &mut Vec<u8>,
) -> Result<(), BadLaunch> {
    // Callers pass 1 or 5 as `extraCount` for the same list, so it is only a flag.
    let extras = match (info.extra_count, info.extras) {
        (0, _) => None,
        (_, 0) => return Err(BadLaunch::Null("pExtras".into())),
        // SAFETY: the caller vouches for the list.
        (_, list) => unsafe { read_extras(list, abi) }?,
    };
    if let Some((buffer, passed)) = extras {
        // SAFETY: the signature asks for no more than the `passed` bytes that the buffer holds.
        let packed =
            |size| unsafe { bytes(buffer, size) }.ok_or_else(|| BadLaunch::Null("the buffer in pExtras".into()));
        return signature.take_packed(passed, packed, out);
    }
    let separate = |index, size| match info.params {
        0 => Err(BadLaunch::Null("pParams".into())),
        list => {
            // SAFETY: the signature asks only for elements that the list has, each a pointer to a value of that size.
            unsafe { bytes(slot(abi, list, index), size) }.ok_or_else(|| BadLaunch::Null(format!("pParams[{index}]")))
        }
    };
    signature.take_separate(info.param_count, separate, out)
}

/// The buffer's address and size, or `None` for an empty list. It reads at most five slots.
unsafe fn read_extras(list: usize, abi: ClientAbi) -> Result<Option<(usize, u32)>, BadLaunch> {
    let (mut buffer, mut size) = (None, None);
    for index in [0, 2, 4] {
        // SAFETY: no slot before this one was the end tag, and each other tag is followed by its value.
        unsafe {
            match slot(abi, list, index) {
                END => break,
                BUFFER | SIZE if index == 4 => return Err(BadLaunch::MissingTag("end tag")),
                BUFFER => buffer = Some(slot(abi, list, index + 1)),
                SIZE => size = Some(slot(abi, list, index + 1)),
                tag => return Err(BadLaunch::UnknownTag { slot: index, tag }),
            }
        }
    }
    match (buffer, size) {
        (None, None) => Ok(None),
        (None, _) => Err(BadLaunch::MissingTag("buffer tag")),
        (_, None) => Err(BadLaunch::MissingTag("size tag")),
        (_, Some(0)) => Err(BadLaunch::Null("the size pointer in pExtras".into())),
        // vkd3d-proton's size is 32 bits wide, with anything after it.
        (Some(buffer), Some(size)) => {
            // SAFETY: the slot points at a size of at least that width.
            Ok(Some((buffer, unsafe { ptr::with_exposed_provenance::<u32>(size).read_unaligned() })))
        }
    }
}

/// # Safety
/// The address must be 0, or that of this many readable bytes.
unsafe fn bytes<'a>(address: usize, size: usize) -> Option<&'a [u8]> {
    // SAFETY: the caller vouches for any address but 0.
    (address != 0).then(|| unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address), size) })
}

#[cfg(test)]
mod tests {
    use cuvee_binary::Param;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    /// Memory with 32-bit addresses, so that the same lists can be written in both widths.
    struct LowMemory {
        start: *mut u8,
        used: usize,
    }

    impl LowMemory {
        const SIZE: usize = 1 << 16;

        fn new() -> Self {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_32BIT;
            // SAFETY: this maps fresh memory.
            let start =
                unsafe { libc::mmap(ptr::null_mut(), Self::SIZE, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
            assert_ne!(start, libc::MAP_FAILED);
            Self { start: start.cast(), used: 0 }
        }

        /// Stores the bytes unaligned, with rubbish after them.
        fn put(&mut self, bytes: &[u8]) -> usize {
            let padded = [bytes, &[0xab; 5]].concat();
            let offset = self.used;
            self.used += padded.len();
            assert!(self.used <= Self::SIZE);
            // SAFETY: the range is inside the mapping.
            unsafe { self.start.add(offset).copy_from(padded.as_ptr(), padded.len()) };
            self.start.expose_provenance() + offset
        }

        fn list(&mut self, abi: ClientAbi, slots: &[usize]) -> usize {
            let width = if abi == ClientAbi::Wow64 { 4 } else { 8 };
            self.put(&slots.iter().flat_map(|slot| slot.to_le_bytes().into_iter().take(width)).collect::<Vec<_>>())
        }
    }

    impl Drop for LowMemory {
        fn drop(&mut self) {
            // SAFETY: this is the whole mapping.
            unsafe { libc::munmap(self.start.cast(), Self::SIZE) };
        }
    }

    /// A signature for values with these alignments, and the bytes that a C struct of them would have.
    fn lay_out(values: &[(u32, Vec<u8>)]) -> (Signature, Vec<u8>) {
        let (mut params, mut packed) = (Vec::new(), Vec::new());
        for (align, value) in values {
            packed.resize(packed.len().next_multiple_of(*align as usize), 0);
            params.push(Param {
                offset: packed.len() as u32,
                size: value.len() as u32,
                align: *align,
                type_name: None,
            });
            packed.extend(value);
        }
        (Signature::new(params), packed)
    }

    fn marshal(signature: &Signature, info: LaunchInfo, abi: ClientAbi) -> Result<Vec<u8>, BadLaunch> {
        let mut out = vec![0xff; 3];
        // SAFETY: the tests' lists are readable as far as their counts and tags say.
        unsafe { read(signature, &info, abi, &mut out) }.map(|()| out)
    }

    fn values() -> impl Strategy<Value = Vec<(u32, Vec<u8>)>> {
        vec(((0..5u32).prop_map(|power| 1 << power), vec(any::<u8>(), 1..200)), 0..12)
    }

    fn abis() -> impl Strategy<Value = ClientAbi> {
        prop_oneof![Just(ClientAbi::Native), Just(ClientAbi::Wow64)]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

        #[test]
        fn params_land_where_a_c_struct_has_them(values in values(), abi in abis()) {
            let (signature, packed) = lay_out(&values);
            let mut memory = LowMemory::new();
            let pointers: Vec<_> = values.iter().map(|(_, value)| memory.put(value)).collect();
            let info = LaunchInfo::with_lists((pointers.len(), memory.list(abi, &pointers)), (0, 0xdead));
            prop_assert_eq!(marshal(&signature, info, abi), Ok(packed));
        }

        #[test]
        fn extras_win_in_either_order_with_any_count_and_a_narrow_size(
            values in values(), abi in abis(), count in 1..6usize, size_first: bool, padding in 0..16usize,
        ) {
            let (signature, packed) = lay_out(&values);
            let mut memory = LowMemory::new();
            let buffer = [BUFFER, memory.put(&[&packed[..], &vec![9; padding]].concat())];
            let size = [SIZE, memory.put(&((packed.len() + padding) as u32).to_le_bytes())];
            let slots = if size_first { [&size[..], &buffer, &[END]] } else { [&buffer[..], &size, &[END]] }.concat();
            let info = LaunchInfo::with_lists((99, 0xdead), (count, memory.list(abi, &slots)));
            prop_assert_eq!(marshal(&signature, info, abi), Ok(packed));
        }
    }

    #[test]
    fn a_bad_list_is_refused_with_its_fault() {
        let (signature, packed) = lay_out(&[(4, vec![1; 4]), (8, vec![2; 8])]);
        let mut memory = LowMemory::new();
        let (buffer, size, short) = (memory.put(&packed), memory.put(&[16, 0, 0, 0]), memory.put(&[15, 0, 0, 0]));
        let mut error = |params: &[usize], extras: &[usize]| {
            let [params, extras] = [params, extras].map(|slots| (slots.len(), memory.list(ClientAbi::Native, slots)));
            marshal(&signature, LaunchInfo::with_lists(params, extras), ClientAbi::Native).unwrap_err()
        };
        assert_eq!(
            error(&[buffer], &[]).to_string(),
            "1 arguments were passed, but the kernel takes 2 (the last has 8 bytes, at offset 8)"
        );
        assert_eq!(error(&[buffer, 0], &[]), BadLaunch::Null("pParams[1]".into()));
        assert_eq!(error(&[], &[BUFFER, buffer, 7, size, END]), BadLaunch::UnknownTag { slot: 2, tag: 7 });
        assert_eq!(error(&[], &[BUFFER, buffer, END]), BadLaunch::MissingTag("size tag"));
        assert_eq!(error(&[], &[SIZE, size, END]), BadLaunch::MissingTag("buffer tag"));
        assert_eq!(error(&[], &[BUFFER, buffer, SIZE, size, SIZE]), BadLaunch::MissingTag("end tag"));
        assert_eq!(error(&[], &[BUFFER, buffer, SIZE, short, END]), BadLaunch::ArgumentBytes { passed: 15, takes: 16 });
    }
}
