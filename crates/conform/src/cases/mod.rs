//! The cases, one group to a file. Each file opens with a table of its cases, their scopes and their rules.
//!
//! Before choosing a scope, read `Scope`: a wrong one can hang a GPU that other people use.

mod arguments;
mod bad_launches;
mod bad_modules;
mod barriers;
mod chains;
mod components;
mod cutting;
mod devices;
mod drawing;
mod faults;
mod foreign_memory;
mod game_images;
mod host;
mod image_faults;
mod image_handles;
mod image_heaps;
mod image_state;
mod kernels;
mod limits;
mod memory;
mod modules;
mod not_plain;
mod objects;
mod offer;
mod present;
mod queries;
mod random;
mod reports;
mod runs;
mod samplers;
mod scopes;
mod secondaries;
mod soak;
mod state;
mod subgroups;
mod submission;
mod surface_bytes;
mod surfaces;
mod textures;
mod threads;
mod unnoticed;
mod versions;

use crate::Case;

/// What nearly every group uses.
mod prelude {
    pub use anyhow::{Context as _, Result, ensure};
    pub use cuvee_client::vk::{
        self, AccessFlags as Access, CommandBufferUsageFlags as Usage, PipelineStageFlags as Stage,
    };
    pub use cuvee_client::{Api, Batch, Buffer, Commands, Device, Place, Shape, args, ash};

    pub(crate) use crate::case::case;
    pub(crate) use crate::context::Context;
    pub use crate::support::*;
    pub use crate::{Case, Target};
}

const GROUPS: &[&[Case]] = &[
    offer::CASES,
    devices::CASES,
    chains::CASES,
    subgroups::CASES,
    modules::CASES,
    arguments::CASES,
    kernels::CASES,
    limits::CASES,
    memory::CASES,
    cutting::CASES,
    secondaries::CASES,
    submission::CASES,
    threads::CASES,
    runs::CASES,
    barriers::CASES,
    state::CASES,
    drawing::CASES,
    queries::CASES,
    scopes::CASES,
    unnoticed::CASES,
    present::CASES,
    foreign_memory::CASES,
    textures::CASES,
    samplers::CASES,
    surfaces::CASES,
    surface_bytes::CASES,
    components::CASES,
    game_images::CASES,
    image_handles::CASES,
    image_heaps::CASES,
    image_state::CASES,
    image_faults::CASES,
    objects::CASES,
    versions::CASES,
    bad_modules::CASES,
    bad_launches::CASES,
    not_plain::CASES,
    faults::CASES,
    reports::CASES,
    host::CASES,
    random::CASES,
    soak::CASES,
];

/// Every case, soaks included, in the order of a report.
pub fn all_cases() -> impl Iterator<Item = &'static Case> {
    GROUPS.iter().copied().flatten()
}
