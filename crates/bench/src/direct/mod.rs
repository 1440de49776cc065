//! The CUDA driver API as a program would use it by hand: the baseline that owes nothing to the layer.

mod driver;
mod interop;

pub use self::driver::{Cuda, Graph, Kernel, Memory};
pub use self::interop::{SharedBuffer, SharedTimeline};
