//! A kernel's arguments.

use std::ffi::c_void;
use std::ops::Range;

use bytemuck::Pod;

/// Arguments, laid out as a C compiler lays out a struct of them. Build them with `args!`.
#[derive(Default)]
pub struct Args {
    /// Words, so that every argument is aligned in memory as it is in the layout.
    storage: Vec<u128>,
    places: Vec<Range<usize>>,
    pointers: Vec<*const c_void>,
}

// SAFETY: the pointers lead only into `storage`, which the value owns.
unsafe impl Send for Args {}
// SAFETY: nothing is written through the pointers, and `storage` changes only through `&mut self`.
unsafe impl Sync for Args {}

/// Builds `Args` from plain values: `args![buffer.address(), 7u32]`.
#[macro_export]
macro_rules! args {
    ($($value:expr),* $(,)?) => { $crate::Args::default()$(.with($value))* };
}

impl Args {
    pub fn with<T: Pod>(mut self, value: T) -> Self {
        let start = self.packed().len().next_multiple_of(align_of::<T>());
        let end = start + size_of::<T>();
        self.storage.resize(end.div_ceil(size_of::<u128>()), 0);
        self.places.push(start..end);
        self.set(self.places.len() - 1, value);
        self
    }

    /// Replaces one argument.
    ///
    /// # Panics
    /// If there is no such argument, or it has another size.
    pub fn set<T: Pod>(&mut self, index: usize, value: T) {
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut self.storage);
        bytes[self.places[index].clone()].copy_from_slice(bytemuck::bytes_of(&value));
        self.pointers.clear();
        self.pointers.extend(self.places.iter().map(|place| bytes.as_ptr().wrapping_add(place.start).cast::<c_void>()));
    }

    /// One pointer for each argument, for `pParams`.
    pub fn pointers(&self) -> &[*const c_void] {
        &self.pointers
    }

    /// All arguments in one buffer, for `pExtras`.
    pub fn packed(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.storage)[..self.places.last().map_or(0, |last| last.end)]
    }
}

/// The two argument lists of a launch, exactly as they go into its struct. An empty list is passed as null.
#[derive(Clone, Copy, Debug, Default)]
pub struct RawArgs<'a> {
    pub params: &'a [*const c_void],
    pub extras: &'a [*const c_void],
    /// Callers disagree on whether this counts lists or slots.
    pub extra_count: usize,
}

impl<'a> RawArgs<'a> {
    /// `CU_LAUNCH_PARAM_END`.
    pub const END: *const c_void = std::ptr::null();
    /// `CU_LAUNCH_PARAM_BUFFER_POINTER`.
    pub const BUFFER: *const c_void = std::ptr::without_provenance(1);
    /// `CU_LAUNCH_PARAM_BUFFER_SIZE`.
    pub const SIZE: *const c_void = std::ptr::without_provenance(2);

    pub fn params(params: &'a [*const c_void]) -> Self {
        Self { params, ..Self::default() }
    }

    pub fn extras(extras: &'a [*const c_void], extra_count: usize) -> Self {
        Self { params: &[], extras, extra_count }
    }

    /// The usual five slots of `pExtras`.
    pub fn extras_list(packed: &[u8], size: *const c_void) -> [*const c_void; 5] {
        [Self::BUFFER, packed.as_ptr().cast(), Self::SIZE, size, Self::END]
    }
}
