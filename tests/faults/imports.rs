//! Host memory that a program imports more than once. CUDA registers each page only once.

use std::cell::UnsafeCell;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use ash::ext::external_memory_host;
use cuvee_client::{Api, Buffer, Device, DeviceOptions, Function, Place, args, vk};

use crate::fake::{COPIES, Machine};
use crate::rig::{self, ONE_THREAD};

crate::tests! {
    a_range_outlives_its_first_import_on_softcuda = twice: Machine::SOFT,
    a_range_outlives_its_first_import_behind_a_cpu_driver = twice: Machine::CONTAINER,
    a_longer_range_can_be_imported_second_on_softcuda = longer: Machine::SOFT,
    a_longer_range_can_be_imported_second_behind_a_cpu_driver = longer: Machine::CONTAINER,
    any_two_ranges_work_in_any_order_on_softcuda = every_pair: Machine::SOFT,
    any_two_ranges_work_in_any_order_behind_a_cpu_driver = every_pair: Machine::CONTAINER,
    ranges_that_are_imported_before_the_first_kernel_may_overlap: Machine::SOFT,
}

const PAGE: usize = 4096;
const PAGES: usize = 3;

#[repr(align(4096))]
struct Aligned(UnsafeCell<[u8; PAGES * PAGE]>);

/// The program's own memory. It must outlive its imports.
pub struct Pages(Box<Aligned>);

// SAFETY: only a pointer to the bytes is ever taken here, and the buffers that import them answer for their use.
unsafe impl Sync for Pages {}

impl Pages {
    pub fn new() -> Self {
        Self(Box::new(Aligned([0; PAGES * PAGE].into())))
    }

    pub fn import(&self, device: &Device, pages: Range<usize>) -> Result<Buffer> {
        let (kind, size) = (vk::ExternalMemoryHandleTypeFlags::HOST_ALLOCATION_EXT, (pages.len() * PAGE) as u64);
        let mut external = vk::ExternalMemoryBufferCreateInfo::default().handle_types(kind);
        let buffer = device.unbound_buffer(&Buffer::info(size).push_next(&mut external))?;
        let start = self.0.0.get().cast::<u8>().wrapping_add(pages.start * PAGE);
        let mut import = vk::ImportMemoryHostPointerInfoEXT::default().handle_type(kind).host_pointer(start.cast());
        let mut flags = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
        let info = vk::MemoryAllocateInfo::default().allocation_size(size).push_next(&mut import).push_next(&mut flags);
        let info = info.memory_type_index(device.memory_type(u32::MAX, Place::Host)?);
        device.memory_from(&info)?.bind(buffer, 0, size)
    }
}

fn open() -> Result<Device> {
    rig::adapter()?.open(&DeviceOptions::new(Api::Nv).extension(external_memory_host::NAME))
}

fn kernel(device: &Device) -> Result<Function> {
    device.module(COPIES.ptx.as_bytes())?.function("copy")
}

/// Checks that a kernel can copy the buffer's first word to the end of each of its pages.
fn reach(device: &Device, copy: &Function, buffer: &Buffer) -> Result<()> {
    let mut words = vec![0; buffer.size() as usize / 4];
    words[0] = rig::WORD;
    buffer.write(&words)?;
    let ends = (1..=buffer.size() as usize / PAGE).map(|page| page * PAGE - 4);
    device.run(|commands| {
        for end in ends.clone() {
            commands.launch(copy, ONE_THREAD, &args![buffer.address() + end as u64, buffer.address()]);
        }
    })?;
    ends.for_each(|end| words[end / 4] = rig::WORD);
    ensure!(buffer.read::<u32>()? == words, "the kernel's words did not arrive");
    Ok(())
}

/// Imports two ranges, uses both, frees the one at the index `freed`, and uses the other again.
fn import_both(device: &Device, copy: &Function, ranges: [Range<usize>; 2], freed: usize) -> Result<()> {
    let pages = Pages::new();
    let mut buffers = ranges.into_iter().map(|range| pages.import(device, range)).collect::<Result<Vec<_>>>()?;
    buffers.iter().try_for_each(|buffer| reach(device, copy, buffer))?;
    drop(buffers.remove(freed));
    reach(device, copy, &buffers[0]).context("after the other was freed")
}

fn twice() -> Result<()> {
    let device = open()?;
    import_both(&device, &kernel(&device)?, [0..2, 0..2], 0)
}

fn longer() -> Result<()> {
    let device = open()?;
    import_both(&device, &kernel(&device)?, [0..1, 0..3], 0)
}

fn every_pair() -> Result<()> {
    let device = open()?;
    let copy = kernel(&device)?;
    let ranges = || (0..PAGES).flat_map(|start| (start + 1..=PAGES).map(move |end| start..end));
    for pair in ranges().flat_map(|first| ranges().map(move |second| [first.clone(), second])) {
        for freed in 0..2 {
            import_both(&device, &copy, pair.clone(), freed)
                .with_context(|| format!("pages {pair:?}, freeing {freed}"))?;
        }
    }
    Ok(())
}

fn ranges_that_are_imported_before_the_first_kernel_may_overlap() -> Result<()> {
    let (device, pages) = (open()?, Pages::new());
    let mut buffers = vec![pages.import(&device, 0..2)?, pages.import(&device, 1..3)?, pages.import(&device, 0..3)?];
    let copy = kernel(&device)?;
    while !buffers.is_empty() {
        buffers.iter().try_for_each(|buffer| reach(&device, &copy, buffer))?;
        buffers.pop();
    }
    Ok(())
}
