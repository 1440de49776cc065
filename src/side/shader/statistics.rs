//! Logs what the driver's compiler made of a shader, such as its registers and spills. Each driver has its own figures.

use ash::{khr::pipeline_executable_properties::DeviceFn, vk};

use crate::next::Next;

/// More than any driver has of either.
const MOST_EXECUTABLES: usize = 8;
const MOST_STATISTICS: usize = 64;

/// # Safety
/// The device must have `pipelineExecutableInfo` enabled, and the pipeline must be one of its own that has captured its
/// statistics.
pub unsafe fn log_statistics(next: &Next, pipeline: vk::Pipeline, kernel: &str) {
    let functions = DeviceFn::load(|name| next.find(name).map_or(std::ptr::null(), |function| function as _));
    let (device, info) = (next.core.handle(), vk::PipelineInfoKHR::default().pipeline(pipeline));
    let executables = list(MOST_EXECUTABLES, |count, room| {
        // SAFETY: the caller vouches for the feature and the pipeline, and `list` for the room.
        unsafe { (functions.get_pipeline_executable_properties_khr)(device, &info, count, room) }
    });
    for (index, executable) in (0..).zip(executables) {
        let info = vk::PipelineExecutableInfoKHR::default().pipeline(pipeline).executable_index(index);
        let statistics = list(MOST_STATISTICS, |count, room| {
            // SAFETY: as above, and the pipeline has an executable with this index.
            unsafe { (functions.get_pipeline_executable_statistics_khr)(device, &info, count, room) }
        });
        let (width, figures) = (executable.subgroup_size, Vec::from_iter(statistics.iter().map(figure)).join(", "));
        tracing::debug!("`{kernel}` is compiled for {width} lanes: {figures}");
    }
}

/// Gives `fill` a count, and room for so many. A failure costs only the line in the log.
fn list<T: Clone + Default>(most: usize, fill: impl FnOnce(&mut u32, *mut T) -> vk::Result) -> Vec<T> {
    let (mut count, mut items) = (most as u32, vec![T::default(); most]);
    let is_filled = matches!(fill(&mut count, items.as_mut_ptr()), vk::Result::SUCCESS | vk::Result::INCOMPLETE);
    items.truncate(if is_filled { count as usize } else { 0 });
    items
}

fn figure(statistic: &vk::PipelineExecutableStatisticKHR<'_>) -> String {
    // SAFETY: the format names the member of the union, and all of them are plain numbers that start as zeros.
    let value = unsafe {
        match statistic.format {
            vk::PipelineExecutableStatisticFormatKHR::BOOL32 => (statistic.value.b32 != 0).to_string(),
            vk::PipelineExecutableStatisticFormatKHR::INT64 => statistic.value.i64.to_string(),
            vk::PipelineExecutableStatisticFormatKHR::FLOAT64 => statistic.value.f64.to_string(),
            _ => statistic.value.u64.to_string(),
        }
    };
    format!("{} = {value}", statistic.name_as_c_str().unwrap_or_default().to_string_lossy())
}
