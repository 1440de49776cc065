//! What every side needs to know of a launch: its geometry and its argument bytes.

use std::{ffi::c_void, ops::Range, ptr};

/// The tags of an `extra` list, which CUDA and `VK_NVX_binary_import` share.
pub mod tag {
    pub const END: usize = 0;
    pub const BUFFER: usize = 1;
    pub const SIZE: usize = 2;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Bytes of dynamic shared memory.
    pub shared: u32,
}

/// The largest geometry that a device allows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub threads: u32,
    /// The bytes of shared memory that a block can have, static and dynamic.
    pub shared: u32,
}

/// `K` stands for the kernel, in whichever form the holder needs.
#[derive(Clone)]
pub struct Launch<K> {
    pub kernel: K,
    pub geometry: Geometry,
    /// It must wait for the end of all the launches before it.
    pub after_barrier: bool,
}

/// Launches in the order of recording, with their arguments in one allocation.
#[derive(Clone)]
pub struct Launches<K> {
    list: Vec<(Launch<K>, Range<usize>)>,
    arguments: Vec<u8>,
}

impl<K> Default for Launches<K> {
    fn default() -> Self {
        Self { list: Vec::new(), arguments: Vec::new() }
    }
}

impl<K> Launches<K> {
    pub fn push(&mut self, launch: Launch<K>, arguments: &[u8]) {
        let start = self.arguments.len().next_multiple_of(16);
        self.arguments.resize(start, 0);
        self.arguments.extend_from_slice(arguments);
        self.list.push((launch, start..self.arguments.len()));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Launch<K>, &[u8])> {
        self.list.iter().map(|(launch, arguments)| (launch, &self.arguments[arguments.clone()]))
    }

    /// The same launches, with each kernel in another form.
    pub fn try_map<L, E>(&self, convert: impl Fn(&K) -> Result<L, E>) -> Result<Launches<L>, E> {
        let mut list = Vec::with_capacity(self.list.len());
        for (Launch { kernel, geometry, after_barrier }, arguments) in &self.list {
            let launch = Launch { kernel: convert(kernel)?, geometry: *geometry, after_barrier: *after_barrier };
            list.push((launch, arguments.clone()));
        }
        Ok(Launches { list, arguments: self.arguments.clone() })
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn clear(&mut self) {
        self.list.clear();
        self.arguments.clear();
    }
}

/// Lends `call` the `extra` list that passes these bytes, or null if there are none.
pub fn with_extra<T>(arguments: &[u8], call: impl FnOnce(*mut *mut c_void) -> T) -> T {
    let mut size = arguments.len();
    let mut extra = [
        ptr::without_provenance_mut(tag::BUFFER),
        arguments.as_ptr().cast_mut().cast(),
        ptr::without_provenance_mut(tag::SIZE),
        (&raw mut size).cast(),
        ptr::without_provenance_mut(tag::END),
    ];
    call(if arguments.is_empty() { ptr::null_mut() } else { extra.as_mut_ptr() })
}
