//! Conformance cases for `VK_NV_cuda_kernel_launch` and `VK_NVX_binary_import`.
//!
//! The cases are plain Vulkan clients, so they judge a driver as well as Cuvee's layer. A `Runner` starts each in a
//! process of its own, which calls `serve`. `cuvee conform` and `tests/conform.rs` are both thin shells around that.

mod case;
mod cases;
mod child;
mod context;
mod refusals;
mod report;
mod runner;
mod support;
mod verdict;

pub use case::{Case, Scope, Target};
pub use cases::all_cases;
pub use child::{CHILD_OPTION, serve};
pub use context::{Setup, Subject, VALIDATION_LAYER, Validation};
pub use refusals::{Differences, ExpectedRefusals};
pub use report::{Outcome, Report};
pub use runner::Runner;
pub use verdict::{Form, Verdict};
