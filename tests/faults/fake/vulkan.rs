//! The Vulkan layer below Cuvee: its place in the chain, its journal, and a command that no vk.xml has.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::{iter, mem, slice};

use ash::prelude::VkResult;
use ash::vk::{self, Handle};
use cuvee_ffi::loader::{
    VK_LAYER_LINK_INFO, VK_LOADER_LAYER_CREATE_DEVICE_CALLBACK, VkLayerDeviceCreateInfo, VkLayerInstanceCreateInfo,
    VkNegotiateLayerInterface,
};
use parking_lot::{Mutex, RwLock};

use super::journal::{self, require};
use super::{Generic, Words, at, call, cuda, gpu, machine, pages, tool};

pub const NEW_COMMAND: &CStr = c"vkCmdPonderFutureEXT";

/// It has more integers and more floats than fit in registers.
#[rustfmt::skip]
pub type NewCommand = unsafe extern "system" fn(
    vk::CommandBuffer, u64, u64, u64, u64, u64, u64, u64, f64, f64, f64, f64, f64, f64, f64, f64, f32, f64,
) -> u64;

/// The buffer, the integers and the floats.
type NewCommandCall = (usize, [u64; 7], [f64; 10]);

pub static NEW_COMMAND_CALLS: Mutex<Vec<NewCommandCall>> = Mutex::new(Vec::new());
/// The driver accepts submissions, but runs none.
pub static IS_HUNG: AtomicBool = AtomicBool::new(false);
/// Every wait and query says that the device is lost.
pub static IS_LOST: AtomicBool = AtomicBool::new(false);
/// A GPU's queue families say that they cannot compute.
pub static HIDES_COMPUTE: AtomicBool = AtomicBool::new(false);
/// The program may destroy a pool without freeing its buffers first.
pub static POOLS_MAY_BE_FULL: AtomicBool = AtomicBool::new(false);

/// Other `vkCmd*` commands go straight down, since some take floats.
const JOURNALLED_COMMANDS: [&str; 8] = [
    "vkCmdPipelineBarrier",
    "vkCmdFillBuffer",
    "vkCmdCopyBuffer",
    "vkCmdCu",
    "vkCmdPush",
    "vkCmdBindDescriptorSets",
    "vkCmdBindPipeline",
    "vkCmdDispatch",
];
const REPORTS_LOSS: [&str; 5] =
    ["vkWait", "vkQueueWaitIdle", "vkDeviceWaitIdle", "vkGetFenceStatus", "vkGetSemaphoreCounterValue"];

static INSTANCE: AtomicUsize = AtomicUsize::new(0);
static NEXT_INSTANCE_PROC: AtomicUsize = AtomicUsize::new(0);
static NEXT_DEVICE_PROC: AtomicUsize = AtomicUsize::new(0);
static LAYER_CREATE_DEVICE: AtomicUsize = AtomicUsize::new(0);
/// The name and the driver's function behind each hook. lavapipe's functions are the same for all its devices.
static SLOTS: RwLock<Vec<(&str, usize)>> = RwLock::new(Vec::new());

/// Whether a command returns a `VkResult`.
pub fn can_fail(name: &str) -> bool {
    let verbs =
        ["Create", "Allocate", "Begin", "End", "Queue", "Wait", "DeviceWait", "Signal", "Map", "Bind", "Enumerate"];
    verbs.iter().any(|verb| name[2..].starts_with(verb))
        || ["Fd", "Status", "Results", "CounterValue", "ToolProperties", "ResetFences", "ResetCommandBuffer"]
            .iter()
            .any(|end| name.ends_with(end))
}

pub(super) fn negotiate(interface: &mut VkNegotiateLayerInterface) -> usize {
    interface.loaderLayerInterfaceVersion = 2;
    interface.pfnGetInstanceProcAddr = Some(get_instance_proc_addr);
    interface.pfnGetDeviceProcAddr = Some(get_device_proc_addr);
    interface.pfnGetPhysicalDeviceProcAddr = None;
    0
}

unsafe extern "system" fn get_instance_proc_addr(
    instance: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: the arguments are valid, and only the name of `vkCreateInstance` comes before there is an instance.
    unsafe {
        let below = || call(NEXT_INSTANCE_PROC.load(SeqCst), &[instance.as_raw() as usize, name as usize]);
        pointer(match CStr::from_ptr(name).to_str().ok()? {
            "vkGetInstanceProcAddr" => get_instance_proc_addr as *const () as usize,
            text @ ("vkCreateInstance" | "vkCreateDevice") => hook(text, usize::MAX),
            _ if instance.is_null() => 0,
            text if ["vkEnumerate", "vkGetPhysical", "vkDestroyInstance"].iter().any(|it| text.starts_with(it)) => {
                // Once the instance is made, the loader answers with the top of the chain, so its first answer stands.
                let known = SLOTS.read().iter().find(|slot| slot.0 == text).map(|slot| slot.1);
                hook(text, known.unwrap_or_else(below))
            }
            _ => below(),
        })
    }
}

/// # Safety
/// The device must be live, and the name a C string.
pub unsafe extern "system" fn get_device_proc_addr(device: vk::Device, name: *const c_char) -> vk::PFN_vkVoidFunction {
    // SAFETY: the arguments are valid.
    unsafe {
        let (name, below) = (CStr::from_ptr(name), driver(device.as_raw() as usize, CStr::from_ptr(name)));
        pointer(match name.to_str().ok()? {
            "vkGetDeviceProcAddr" => get_device_proc_addr as *const () as usize,
            _ if name == NEW_COMMAND => new_command as NewCommand as usize,
            text if text.starts_with("vkCmd") && !JOURNALLED_COMMANDS.iter().any(|it| text.starts_with(it)) => below,
            text if below == 0 && gpu::adds(device.as_raw() as usize, text) => hook(text, usize::MAX),
            text => hook(text, below),
        })
    }
}

/// One of the driver's own device commands, or 0.
///
/// # Safety
/// The device must be live.
pub(super) unsafe fn driver(device: usize, name: &CStr) -> usize {
    // SAFETY: the function was the loader's link when the device was made.
    unsafe { call(NEXT_DEVICE_PROC.load(SeqCst), &[device, name.as_ptr() as usize]) }
}

/// Makes a device by the loader's function for layers, through the whole chain. Unlike `vkCreateDevice`, it takes no lock
/// of the loader's, so a layer may call it inside another command.
///
/// # Safety
/// The arguments must be valid for `vkCreateDevice`, with the program's handle for the physical device.
pub unsafe fn create_helper_device(physical: vk::PhysicalDevice, info: &vk::DeviceCreateInfo) -> VkResult<vk::Device> {
    let mut device = vk::Device::null();
    let arguments = [0, physical.as_raw() as usize, std::ptr::from_ref(info) as usize, 0, &raw mut device as usize];
    // SAFETY: the caller vouches for the arguments. The instance and the two that name the calling layer may be null.
    let result = unsafe { call(LAYER_CREATE_DEVICE.load(SeqCst), &arguments) };
    vk::Result::from_raw(result as i32).result_with_success(device)
}

fn pointer(function: usize) -> vk::PFN_vkVoidFunction {
    // SAFETY: the callers pass a function's address, or 0.
    unsafe { mem::transmute(function) }
}

fn hook(name: &str, below: usize) -> usize {
    if below == 0 {
        return 0;
    }
    let mut slots = SLOTS.write();
    let slot = slots.iter().position(|slot| slot.0 == name).unwrap_or_else(|| {
        slots.push((name.to_owned().leak(), below));
        slots.len() - 1
    });
    slots[slot].1 = below;
    HOOKS.as_flattened().as_flattened()[slot] as usize
}

macro_rules! eight {
    ($function:ident $(, $outer:ident)*) => {
        [$function::<$($outer,)* 0>(), $function::<$($outer,)* 1>(), $function::<$($outer,)* 2>(),
         $function::<$($outer,)* 3>(), $function::<$($outer,)* 4>(), $function::<$($outer,)* 5>(),
         $function::<$($outer,)* 6>(), $function::<$($outer,)* 7>()]
    };
}

static HOOKS: [[[Generic; 8]; 8]; 8] = {
    #[rustfmt::skip]
    unsafe extern "C" fn hooked<const X: usize, const Y: usize, const Z: usize>(
        a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize, i: usize, j: usize, k: usize,
    ) -> usize {
        // SAFETY: these are the arguments of the slot's command.
        unsafe { enter(X * 64 + Y * 8 + Z, [a, b, c, d, e, f, g, h, i, j, k]) }
    }
    const fn cell<const X: usize, const Y: usize, const Z: usize>() -> Generic {
        hooked::<X, Y, Z>
    }
    const fn row<const X: usize, const Y: usize>() -> [Generic; 8] {
        eight!(cell, X, Y)
    }
    const fn plane<const X: usize>() -> [[Generic; 8]; 8] {
        eight!(row, X)
    }
    eight!(plane)
};

unsafe fn enter(slot: usize, words: Words) -> usize {
    let (name, below) = SLOTS.read()[slot];
    let name = name.strip_suffix("KHR").unwrap_or(name);
    let thread = journal::thread_name();
    let is_programs_alone = name.starts_with("vkQueue") || name.starts_with("vkCmd") || name.contains("Command");
    require(!is_programs_alone || !thread.starts_with("cuvee-"), format_args!("{name} was called by {thread}"));
    require(name != "vkDestroyInstance" || !cuda::has_current_context(), "the program was left with a CUDA context");

    if let Some(code) = journal::record(name, words) {
        return code;
    }
    if IS_LOST.load(SeqCst) && REPORTS_LOSS.iter().any(|start| name.starts_with(start)) {
        return vk::Result::ERROR_DEVICE_LOST.as_raw() as usize;
    }
    if IS_HUNG.load(SeqCst) && name.starts_with("vkQueueSubmit") {
        return 0;
    }
    if let Some(layout) = pipeline_layout_in(name, words)
        && !require(journal::is_live("PipelineLayout", layout), format_args!("{name} got a destroyed pipeline layout"))
    {
        return 0;
    }
    // SAFETY: the words are valid arguments for the command `name`.
    unsafe {
        if let Some(result) = tool::before(name, words) {
            return result;
        }
        note_release(name, words);
        pages::note_release(name, words);
        let below = take_link(name, words).unwrap_or(below);
        let result = if machine().vendor.is_some() { gpu::perform(name, below, words) } else { call(below, &words) };
        super::modest::reduce(name, words);
        if result as i32 == 0 {
            note_creation(name, words);
            pages::note_success(name, words);
        }
        tool::after(name, words, result as i32 == 0);
        result
    }
}

/// The pipeline layout among a command's arguments.
fn pipeline_layout_in(name: &str, [_, b, c, ..]: Words) -> Option<usize> {
    match name {
        "vkCmdPushConstants" => Some(b),
        "vkCmdBindDescriptorSets" | "vkCmdPushDescriptorSet" | "vkCmdPushDescriptorSetWithTemplate" => Some(c),
        _ => None,
    }
}

/// Whether the journal leaves out the objects of this command, whose create calls have other arguments or names.
fn is_uncounted(name: &str) -> bool {
    name.contains("RenderPass") || name.contains("Pipeline") && !name.ends_with("PipelineLayout")
}

/// Moves the loader's chain of layers on by one, and gives the next layer's function that makes the object.
unsafe fn take_link(name: &str, [a, b, ..]: Words) -> Option<usize> {
    // SAFETY: the loader has put its links in the create info's chain, for each layer to advance.
    unsafe {
        if name == "vkCreateInstance" {
            let (head, tag) = (at::<vk::InstanceCreateInfo>(a).p_next, vk::StructureType::LOADER_INSTANCE_CREATE_INFO);
            let find = |kind| structs::<VkLayerInstanceCreateInfo>(head, tag).find(|found| found.function == kind);
            let create_device = find(VK_LOADER_LAYER_CREATE_DEVICE_CALLBACK)?.u.layerDevice.pfnLayerCreateDevice?;
            LAYER_CREATE_DEVICE.store(create_device as usize, SeqCst);
            let links = find(VK_LAYER_LINK_INFO)?;
            let link = *links.u.pLayerInfo;
            links.u.pLayerInfo = link.pNext;
            NEXT_INSTANCE_PROC.store(link.pfnNextGetInstanceProcAddr? as usize, SeqCst);
            link.pfnNextGetInstanceProcAddr?(vk::Instance::null(), c"vkCreateInstance".as_ptr())
        } else if name == "vkCreateDevice" {
            let head = at::<vk::DeviceCreateInfo>(b).p_next;
            let links = structs::<VkLayerDeviceCreateInfo>(head, vk::StructureType::LOADER_DEVICE_CREATE_INFO)
                .find(|found| found.function == VK_LAYER_LINK_INFO)?;
            let link = *links.u.pLayerInfo;
            links.u.pLayerInfo = link.pNext;
            NEXT_DEVICE_PROC.store(link.pfnNextGetDeviceProcAddr? as usize, SeqCst);
            link.pfnNextGetInstanceProcAddr?(Handle::from_raw(INSTANCE.load(SeqCst) as u64), c"vkCreateDevice".as_ptr())
        } else {
            None
        }
        .map(|create| create as usize)
    }
}

/// The structs of a chain that have this tag.
///
/// # Safety
/// The chain must be valid, and `T` the tag's struct.
pub unsafe fn structs<'a, T: 'a>(head: *const c_void, tag: vk::StructureType) -> impl Iterator<Item = &'a mut T> {
    // SAFETY: the caller vouches for both.
    unsafe {
        iter::successors(head.cast::<vk::BaseInStructure>().as_ref(), |link| link.p_next.as_ref())
            .filter(move |link| link.s_type == tag)
            .map(|link| at(std::ptr::from_ref(link) as usize))
    }
}

/// The pool of each command buffer.
static POOLS: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

unsafe fn note_creation(name: &'static str, [_, b, c, d, _, f, ..]: Words) {
    // SAFETY: the call has succeeded, and has written its handles.
    unsafe {
        match name {
            "vkCreateInstance" => {
                INSTANCE.store(*at(c), SeqCst);
                journal::add("Instance", *at(c));
            }
            "vkAllocateMemory" => journal::add("Memory", *at(d)),
            "vkCreateComputePipelines" => journal::add("Pipeline", *at(f)),
            "vkAllocateCommandBuffers" => {
                let info = at::<vk::CommandBufferAllocateInfo>(b);
                for &buffer in slice::from_raw_parts(c as *const usize, info.command_buffer_count as usize) {
                    journal::add("Commands", buffer);
                    POOLS.lock().insert(buffer, info.command_pool.as_raw() as usize);
                }
            }
            _ if is_uncounted(name) => {}
            _ => name.strip_prefix("vkCreate").into_iter().for_each(|kind| journal::add(kind, *at(d))),
        }
    }
}

unsafe fn note_release(name: &'static str, [a, b, c, d, ..]: Words) {
    match name {
        "vkDestroyInstance" | "vkDestroyDevice" => journal::remove(&name["vkDestroy".len()..], a),
        "vkDestroyPipeline" if journal::is_live("Pipeline", b) => journal::remove("Pipeline", b),
        _ if b == 0 || is_uncounted(name) => {}
        "vkFreeMemory" => journal::remove("Memory", b),
        "vkFreeCommandBuffers" => {
            // SAFETY: the array has this many handles.
            let buffers = unsafe { slice::from_raw_parts(d as *const usize, c as u32 as usize) };
            for buffer in buffers.iter().filter(|&&buffer| buffer != 0) {
                journal::remove("Commands", *buffer);
                POOLS.lock().remove(buffer);
            }
        }
        "vkDestroyCommandPool" => {
            // It takes its buffers with it, which must not hide pieces that would pile up in a pool that lives on.
            let left: Vec<_> = POOLS.lock().extract_if(.., |_, pool| *pool == b).collect();
            left.iter().filter(|_| POOLS_MAY_BE_FULL.load(SeqCst)).for_each(|it| journal::remove("Commands", it.0));
            journal::remove("CommandPool", b);
        }
        _ => name.strip_prefix("vkDestroy").into_iter().for_each(|kind| journal::remove(kind, b)),
    }
}

#[rustfmt::skip]
unsafe extern "system" fn new_command(
    buffer: vk::CommandBuffer, a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64,
    p: f64, q: f64, r: f64, s: f64, t: f64, u: f64, v: f64, w: f64, x: f32, y: f64,
) -> u64 {
    NEW_COMMAND_CALLS.lock().push((buffer.as_raw() as usize, [a, b, c, d, e, f, g], [p, q, r, s, t, u, v, w, x.into(), y]));
    !g
}
