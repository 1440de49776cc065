//! PTX text to a typed IR, in two levels.
//!
//! [`syntax`] reads any module, whatever its instructions, and gives a [`KernelInfo`] for each kernel. [`lower`] turns
//! that tree into the [`ir`], in which names are resolved and every instruction has a meaning.
//!
//! [`remap`] edits the text instead, for a GPU whose textures are to read as Vulkan's do.
//!
//! Each module may use only those of the groups after its own.

#![forbid(unsafe_code)]

mod lower;
pub mod remap;

pub mod ir;

pub mod matrix;
pub mod syntax;

mod budget;
mod info;

mod error;
pub mod graph;
pub mod limits;
mod source;
mod types;

pub use error::{Error, ErrorKind, Position};
pub use info::{Features, KernelInfo, LaunchBounds, Parameter, is_never_written};
pub use lower::lower;
pub use source::{SourceLocation, SourceMap, SourcePlace, demangle};
pub use types::{Space, Type};
