//! What is measured in this process, and the targets. Each workload prepares a `Trial` for the columns it applies to.

mod attachments;
mod common;
mod host;
mod image;
mod jobs;
mod launches;
mod sampling;
mod throughput;

use self::common::{ONE_TIME, REUSABLE};
pub use self::jobs::FAMILIES;
pub use self::launches::launch_once;
use self::launches::{Pattern, Recording};
use crate::report::Column::{Auto, Cuda, Direct, Interop, Native, Shader};
use crate::report::Target;
use crate::rig::Subject;
use crate::trial::Prepared;

pub struct Workload {
    pub name: &'static str,
    pub description: &'static str,
    pub prepare: fn(Subject<'_>) -> Prepared,
    pub targets: &'static [Target],
}

pub const WORKLOADS: &[Workload] = &[
    Workload {
        name: "one-launch",
        description: "One launch",
        prepare: |subject| launches::prepare(subject, Pattern::Dependent(1), Recording::Once),
        targets: &[(Auto, Native, 1.05), (Shader, Native, 1.1)],
    },
    Workload {
        name: "hop",
        description: "A launch between two fills",
        prepare: |subject| launches::prepare(subject, Pattern::BetweenFills(1), Recording::Once),
        targets: &[(Cuda, Interop, 1.1)],
    },
    Workload {
        name: "fill-and-launch",
        description: "A fill and a launch in turn, 100 times",
        prepare: |subject| launches::prepare(subject, Pattern::BetweenFills(100), Recording::Once),
        targets: &[(Auto, Native, 1.05), (Cuda, Interop, 1.1)],
    },
    Workload {
        name: "chain-resubmitted",
        description: "1,000 dependent launches, resubmitted",
        prepare: |subject| launches::prepare(subject, Pattern::Dependent(1000), Recording::Once),
        targets: &[(Auto, Native, 0.30), (Cuda, Native, 1.0 / 3.0)],
    },
    Workload {
        name: "chain-compute-barriers",
        description: "1,000 dependent launches with compute-stage barriers, resubmitted",
        prepare: |subject| launches::prepare(subject, Pattern::DependentInCompute(1000), Recording::Once),
        targets: &[(Auto, Native, 0.75)],
    },
    Workload {
        name: "chain-of-100",
        description: "100 dependent launches, recorded anew for one submission",
        prepare: |subject| launches::prepare(subject, Pattern::Dependent(100), Recording::EachTime(ONE_TIME)),
        targets: &[(Auto, Native, 0.75)],
    },
    Workload {
        name: "chain-of-8",
        description: "8 dependent launches, recorded anew for one submission",
        prepare: |subject| launches::prepare(subject, Pattern::Dependent(8), Recording::EachTime(ONE_TIME)),
        targets: &[(Auto, Native, 0.95)],
    },
    Workload {
        name: "chain-rerecorded",
        description: "1,000 dependent launches, recorded anew for one submission",
        prepare: |subject| launches::prepare(subject, Pattern::Dependent(1000), Recording::EachTime(ONE_TIME)),
        targets: &[(Auto, Native, 1.05)],
    },
    Workload {
        name: "chain-rerecorded-reusable",
        description: "1,000 dependent launches, recorded anew as reusable",
        prepare: |subject| launches::prepare(subject, Pattern::Dependent(1000), Recording::EachTime(REUSABLE)),
        targets: &[(Auto, Native, 1.05)],
    },
    Workload {
        name: "independent",
        description: "1,000 independent launches",
        prepare: |subject| launches::prepare(subject, Pattern::Independent(1000), Recording::Once),
        targets: &[(Auto, Native, 1.05)],
    },
    Workload {
        name: "saxpy",
        description: "saxpy over 2^26 floats",
        prepare: throughput::saxpy,
        targets: &[(Auto, Native, 1.02)],
    },
    Workload {
        name: "saxpy-kernel",
        description: "saxpy's kernel time, on Vulkan's memory or CUDA's",
        prepare: throughput::saxpy_kernel,
        targets: &[(Cuda, Direct, 1.0 / 0.98)],
    },
    Workload {
        name: "sample-colour",
        description: "Kernel time to sample four components of an image",
        prepare: |subject| sampling::prepare(subject, sampling::COLOUR),
        targets: &[(Cuda, Native, 1.1)],
    },
    Workload {
        name: "sample-red",
        description: "Kernel time to sample one component of an image",
        prepare: |subject| sampling::prepare(subject, sampling::RED),
        targets: &[(Cuda, Native, 1.1)],
    },
    Workload {
        name: "image-traffic",
        description: "Clearing and copying colour attachments",
        prepare: attachments::prepare,
        targets: &[],
    },
    Workload {
        name: "demo-frame",
        description: "The demo's frame",
        prepare: throughput::demo_frame,
        targets: &[(Auto, Native, 1.02), (Shader, Native, 2.0)],
    },
    Workload {
        name: "record-launch",
        description: "Recording a launch and a barrier",
        prepare: launches::record_only,
        targets: &[(Auto, Native, 1.2), (Shader, Native, 1.1)],
    },
    Workload {
        name: "record-dispatch",
        description: "Recording a bind and a dispatch",
        prepare: |subject| host::dispatches(subject, 1),
        targets: &[(Auto, Native, 1.3)],
    },
    Workload {
        name: "record-dispatch-8-threads",
        description: "Recording a bind and a dispatch, on each of 8 threads",
        prepare: |subject| host::dispatches(subject, 8),
        targets: &[(Auto, Native, 1.3)],
    },
    Workload {
        name: "record-dispatch-unused",
        description: "Recording a bind and a dispatch, extension not enabled",
        prepare: host::dispatches_without_extension,
        targets: &[(Auto, Native, 1.02)],
    },
    Workload {
        name: "allocate",
        description: "Making and freeing a 2 MiB buffer",
        prepare: host::allocation,
        targets: &[],
    },
];
