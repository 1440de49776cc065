//! The Cuvee Vulkan layer. `docs/architecture.md` is the guide to it.
//!
//! A launch passes through `entry`, `record` and `route`, and ends in a `side`. Each module may use only those of the
//! groups after its own, which `tests/module_order.rs` checks.
//!
//! Raw pointers stop in `entry`. The code behind it takes slices, owned values and [`chain::Valid`] structs, and relies
//! on each Vulkan handle that it is given being live, as the valid-usage rules of the program's call promise.
#![allow(non_snake_case, reason = "the manifests fix the library's name")]

mod entry;

mod device;
mod hidden_offer;
mod instance;

mod physical;
mod submit;

mod record;

mod kernel;
mod query;

mod route;

mod side;

mod check;
mod profile;

mod driver;
mod icd;

mod handles;
mod messenger;
mod next;
mod settings;

mod chain;
mod thread;

mod trace;

mod error;
mod exit;
mod launch;
mod log;
mod unwind;
mod vendor;
mod workaround;
