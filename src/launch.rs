//! What every side needs to know of a launch: its geometry and its argument bytes.

use std::{ffi::c_void, ops::Range, ptr, sync::Arc};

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

/// `K` is the kernel, in whichever form the holder needs.
pub struct Launch<'a, K> {
    pub kernel: &'a Arc<K>,
    pub geometry: Geometry,
    /// Laid out as the kernel takes them.
    pub arguments: &'a [u8],
    /// It must wait for the end of all the launches before it.
    pub after_barrier: bool,
    /// Where a shader finds what the descriptor heaps hold that were bound when it was recorded, or 0 if it does not look.
    pub heap_table: u64,
}

/// Launches in the order of recording. A long run repeats a few kernels, so its launches share their references.
pub struct Launches<K> {
    kernels: Vec<Arc<K>>,
    list: Vec<Entry>,
    arguments: Vec<u8>,
}

struct Entry {
    kernel: usize,
    geometry: Geometry,
    arguments: Range<usize>,
    after_barrier: bool,
    heap_table: u64,
}

impl<K> Default for Launches<K> {
    fn default() -> Self {
        Self { kernels: Vec::new(), list: Vec::new(), arguments: Vec::new() }
    }
}

impl<K> Launches<K> {
    /// How far back a launch looks for its kernel before it takes a reference of its own.
    const RECENT: usize = 8;

    pub fn push(&mut self, Launch { kernel, geometry, arguments, after_barrier, heap_table }: Launch<K>) {
        let mut recent = self.kernels.iter().enumerate().rev().take(Self::RECENT);
        let kernel =
            recent.find_map(|(index, known)| Arc::ptr_eq(known, kernel).then_some(index)).unwrap_or_else(|| {
                self.kernels.push(kernel.clone());
                self.kernels.len() - 1
            });
        let start = self.arguments.len().next_multiple_of(16);
        self.arguments.resize(start, 0);
        self.arguments.extend_from_slice(arguments);
        self.list.push(Entry { kernel, geometry, arguments: start..self.arguments.len(), after_barrier, heap_table });
    }

    pub fn iter(&self) -> impl Iterator<Item = Launch<'_, K>> {
        self.list.iter().map(|entry| Launch {
            kernel: &self.kernels[entry.kernel],
            geometry: entry.geometry,
            arguments: &self.arguments[entry.arguments.clone()],
            after_barrier: entry.after_barrier,
            heap_table: entry.heap_table,
        })
    }

    /// Each kernel that is launched, at least once, in the order of their first launches.
    pub fn kernels(&self) -> impl Iterator<Item = &K> {
        self.kernels.iter().map(|kernel| &**kernel)
    }

    /// Takes the launches away, with each kernel in another form. On an error they stay.
    pub fn try_take<L, E>(&mut self, convert: impl Fn(&K) -> Result<Arc<L>, E>) -> Result<Launches<L>, E> {
        let kernels = self.kernels().map(convert).collect::<Result<_, E>>()?;
        let Self { list, arguments, .. } = std::mem::take(self);
        Ok(Launches { kernels, list, arguments })
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn clear(&mut self) {
        self.kernels.clear();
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
