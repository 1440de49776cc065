//! The extensions that a GPU's Vulkan driver may have by itself: the two that launch kernels, and image handles.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{mem, slice};

use ash::nvx::image_view_handle;
use ash::vk::{self, Handle};
use cuvee_client::{Api, Shape};
use parking_lot::Mutex;

use super::journal::require;
use super::vulkan::driver;
use super::{Words, at, call, gpu, machine};

/// A launch on the driver's own path.
#[derive(Debug, PartialEq)]
pub struct Launch {
    pub kernel: String,
    pub shape: Shape,
    pub arguments: [u64; 2],
}

#[derive(Default)]
struct State {
    /// The extension that made each module.
    modules: BTreeMap<usize, Api>,
    /// Each function's module and name.
    functions: BTreeMap<usize, (usize, String)>,
    handles: usize,
    launches: Vec<Launch>,
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
static REFUSES_MODULES: AtomicBool = AtomicBool::new(false);

/// The launches since this was last asked.
pub fn in_band_launches() -> Vec<Launch> {
    mem::take(&mut STATE.lock().launches)
}

/// Makes the driver's own path refuse every module from now on.
pub fn refuse_modules() {
    REFUSES_MODULES.store(true, SeqCst);
}

/// Those of the three extensions that the machine's driver has, with their revisions.
pub(super) fn offered() -> impl Iterator<Item = (&'static CStr, u32)> {
    let launching = machine().own_paths.iter().map(|api| (api.extension(), 2));
    launching.chain(machine().own_handles.then_some((image_view_handle::NAME, 4)))
}

/// Whether this is one of the three extensions, and the machine's driver lacks it.
pub(super) fn lacks(extension: &CStr) -> bool {
    [Api::Nv.extension(), Api::Nvx.extension(), image_view_handle::NAME].contains(&extension)
        && offered().all(|(name, _)| name != extension)
}

/// Which of the three extensions has this command.
pub(super) fn extension_of(command: &str) -> Option<&'static CStr> {
    match command {
        _ if command.contains("Cuda") => Some(Api::Nv.extension()),
        _ if !command.ends_with("NVX") => None,
        _ if command.contains("Image") => Some(image_view_handle::NAME),
        _ => Some(Api::Nvx.extension()),
    }
}

/// # Safety
/// The words must be valid arguments for the command `name`, which belongs to one of the three extensions.
pub(super) unsafe fn perform(name: &str, [a, b, c, out, ..]: Words) -> usize {
    let api = if name.contains("Cuda") { Api::Nv } else { Api::Nvx };
    let mut state = STATE.lock();
    state.handles += 1;
    let handle = state.handles;
    let require_own = |state: &State, module: usize| {
        require(state.modules.get(&module) == Some(&api), format_args!("{name} got the other extension's object"))
    };
    // SAFETY: each arm reads the words as Vulkan declares that command's arguments. The structs of the two launch
    // extensions are laid out alike.
    unsafe {
        match name.replace("Cuda", "Cu").trim_end_matches('X') {
            "vkCreateCuModuleNV" if REFUSES_MODULES.load(SeqCst) => {
                return vk::Result::ERROR_INITIALIZATION_FAILED.as_raw() as usize;
            }
            "vkCreateCuModuleNV" => {
                let info = at::<vk::CuModuleCreateInfoNVX>(b);
                let data = slice::from_raw_parts(info.p_data.cast::<u8>(), info.data_size);
                require(std::str::from_utf8(data).is_err() || data.ends_with(&[0]), "PTX came without a final NUL");
                state.modules.insert(handle, api);
                *at(out) = handle;
            }
            "vkCreateCuFunctionNV" => {
                let info = at::<vk::CuFunctionCreateInfoNVX>(b);
                let (module, kernel) = (info.module.as_raw() as usize, CStr::from_ptr(info.p_name));
                require_own(&state, module);
                state.functions.insert(handle, (module, kernel.to_string_lossy().into_owned()));
                *at(out) = handle;
            }
            "vkDestroyCuFunctionNV" => drop(state.functions.remove(&b)),
            "vkDestroyCuModuleNV" => {
                require_own(&state, b);
                require(state.functions.values().all(|it| it.0 != b), "a module was destroyed before its function");
                state.modules.remove(&b);
            }
            "vkCmdCuLaunchKernelNV" => {
                let info = at::<vk::CuLaunchInfoNVX>(b);
                let (module, kernel) = state.functions[&(info.function.as_raw() as usize)].clone();
                require_own(&state, module);
                state.launches.push(launch(api, a, kernel, info));
            }

            // No kernel here reads an image, so these only have to be numbers that Cuvee would not give.
            "vkGetImageViewHandleNV" => return 0x7654_3210,
            "vkGetImageViewHandle64NV" => return 0x7654_3210_0123_4567,
            "vkGetDeviceCombinedImageSamplerIndexNV" => return b << 20 | c,
            "vkGetImageViewAddressNV" => {
                let view = at::<vk::ImageViewAddressPropertiesNVX>(c);
                (view.device_address, view.size) = (0x7654_0000_0000, 0x1000);
            }
            _ => drop(require(false, format_args!("the fake has no {name}"))),
        }
    }
    0
}

/// Every kernel of these tests copies a word, which a transfer command does too.
unsafe fn launch(api: Api, commands: usize, kernel: String, info: &vk::CuLaunchInfoNVX) -> Launch {
    let is_nv = info.s_type == vk::StructureType::CUDA_LAUNCH_INFO_NV;
    require(is_nv == (api == Api::Nv), "a launch has the other extension's tag");
    // SAFETY: the lists are as long as their counts and tags say, and the buffers are live.
    unsafe {
        let arguments: [u64; 2] = if is_nv || info.extra_count == 0 {
            require(info.param_count == 2 && info.extra_count == 0, "VK_NV_cuda_kernel_launch takes only pParams");
            [0, 1].map(|index| info.p_params.add(index).read().cast::<u64>().read_unaligned())
        } else {
            let [buffer_tag, buffer, size_tag, size, end] = info.p_extras.cast::<[usize; 5]>().read();
            require([buffer_tag, size_tag, *at(size), end] == [1, 2, 16, 0], "pExtras is malformed");
            (buffer as *const [u64; 2]).read_unaligned()
        };
        let [(target, device, dst_offset), (source, _, src_offset)] = arguments.map(gpu::buffer_at);
        let region = vk::BufferCopy { src_offset, dst_offset, size: 4 };
        call(driver(device, c"vkCmdCopyBuffer"), &[commands, source, target, 1, &raw const region as usize]);

        let grid = [info.grid_dim_x, info.grid_dim_y, info.grid_dim_z];
        let block = [info.block_dim_x, info.block_dim_y, info.block_dim_z];
        Launch { kernel, shape: Shape::new(grid, block).shared(info.shared_mem_bytes), arguments }
    }
}
