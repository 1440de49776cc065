//! PTX text to a typed IR, in two levels.
//!
//! [`syntax`] reads any module, whatever its instructions, and gives a [`KernelInfo`] for each kernel. [`lower`] turns
//! that tree into the [`ir`], in which names are resolved and every instruction has a meaning.
//!
//! [`remap`] edits the text instead, for a GPU whose textures are to read as Vulkan's do.

#![forbid(unsafe_code)]

mod budget;
mod error;
pub mod graph;
mod info;
pub mod ir;
pub mod limits;
mod lower;
pub mod matrix;
pub mod remap;
mod source;
pub mod syntax;
mod types;

pub use error::{Error, ErrorKind, Position};
pub use info::{Features, KernelInfo, Parameter, is_never_written};
pub use lower::lower;
pub use source::{SourceLocation, SourceMap, SourcePlace, demangle};
pub use types::{Space, Type};
