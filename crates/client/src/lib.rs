//! A plain Vulkan client for the kernel-launch extensions, shared by the conformance harness, the demo and the
//! benchmark. It opens the system's loader at run time and knows nothing of the layer's code.
//!
//! ```no_run
//! use cuvee_client::{Api, DeviceOptions, Instance, InstanceOptions, Place, Shape, args};
//!
//! # fn main() -> anyhow::Result<()> {
//! let instance = Instance::new(&InstanceOptions::default())?;
//! let device = instance.adapter(None)?.open(&DeviceOptions::new(Api::Nv))?;
//! let kernel = device.module(&std::fs::read("double.ptx")?)?.function("double")?;
//! let numbers = device.buffer_from(&[1u32, 2, 3], Place::Host)?;
//! device.run(|commands| commands.launch(&kernel, Shape::new(1, 3), &args![numbers.address()]))?;
//! assert_eq!(numbers.read::<u32>()?, [2, 4, 6]);
//! # Ok(()) }
//! ```
//!
//! Every object releases itself on drop and keeps its parents alive. The client does not track what the device is
//! using: as in Vulkan itself, the caller keeps an object until the work that uses it has ended, and answers for the
//! addresses that it gives to a kernel. `Instance` and `Device` dereference to ash's, for everything not wrapped here.

mod adapter;
mod buffer;
mod commands;
mod device;
mod instance;
mod kernel;
mod launch;
mod messages;
mod owned;
mod pipeline;
mod queue;
mod sync;

pub use adapter::{Adapter, LayerStatus, Route};
pub use ash::{self, vk};
pub use buffer::{Buffer, Memory, Place};
pub use commands::{Commands, Pool};
pub use device::{Device, DeviceOptions};
pub use instance::{Instance, InstanceOptions, LAYER_NAME, entry};
pub use kernel::{Function, Module};
pub use launch::{Api, Args, Extent, RawArgs, Shape};
pub use messages::{Message, Messages};
pub use owned::{Destroy, Owned};
pub use pipeline::Pipeline;
pub use queue::{Batch, Queue};
pub use sync::{Fence, Semaphore};

/// The Vulkan result behind an error of this crate, if a Vulkan call caused it.
pub fn result_of(error: &anyhow::Error) -> Option<vk::Result> {
    error.downcast_ref().copied()
}
