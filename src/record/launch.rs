//! Takes launches and the barriers between them, and sends each run to its side.

use std::sync::Arc;

use super::{Barrier, Recording, Work, call::Call, passes::Pass};
use crate::{
    chain::Copier,
    error::{Context, Error, Result},
    kernel::{BadLaunch, Kernel},
    launch::{Geometry, Launch},
    profile::{Side, SideSet},
    query::Timestamps,
    route::{self, RunFacts},
    side::cuda,
    trace::Track,
};

impl Recording {
    /// `read_arguments` fills a vector with the argument bytes, as the kernel's signature lays them out.
    pub fn launch(
        &mut self,
        kernel: &Arc<Kernel>,
        geometry: Geometry,
        read_arguments: impl FnOnce(&mut Vec<u8>) -> Result<(), BadLaunch>,
    ) {
        let mut arguments = std::mem::take(&mut self.arguments);
        let check = || -> Result<Option<SideSet>> {
            if !kernel.belongs_to(&self.recorder.sides) {
                return Err(Error::refused("the function belongs to another device"));
            }
            if geometry.grid.contains(&0) {
                return Ok(None);
            }
            kernel.bounds.check(&geometry)?;
            read_arguments(&mut arguments)?;
            kernel.sides_for(&geometry, &arguments, self.pieces.inherits_condition()).map(Some)
        };
        let checked = check().and_then(|sides| sides.map(|it| Ok((it, self.heap_table(kernel, it)?))).transpose());
        match checked.context(format_args!("launch of `{}`", kernel.name())) {
            Ok(Some((sides, heap_table))) => {
                let launch = Launch { kernel, geometry, arguments: &arguments, after_barrier: false, heap_table };
                match self.passes.now {
                    Pass::Outside => self.add_launch(launch, sides),
                    Pass::Inside { .. } | Pass::Suspended => self.launch_in_pass(launch, sides),
                }
            }
            Ok(None) => {}
            Err(error) => self.fail(error),
        }
        self.arguments = arguments;
    }

    /// Records a barrier. A plain one waits with the launches before it, and then `keep` copies it.
    #[inline]
    pub fn barrier<F: Call + 'static>(
        &mut self,
        classify: impl Fn() -> Barrier,
        call: impl Call,
        keep: impl FnOnce(&Copier) -> F,
    ) {
        if !self.pending.is_empty()
            && let barrier @ Barrier { is_plain: true, .. } = classify()
        {
            self.pending.add_barrier(barrier, keep);
        } else if self.has_shader_kernels() && self.passes.now == Pass::Outside {
            self.barrier_among_dispatches(classify(), call);
        } else {
            self.action(call);
            self.note_barrier();
        }
    }

    /// A shader has nowhere else to go, so it need not wait to learn how long its run is.
    #[inline]
    pub(super) fn add_launch(&mut self, launch: Launch<Kernel>, sides: SideSet) {
        if sides.contains(Side::Shader) {
            let (kernel, dispatched) = (launch.kernel, self.dispatch(launch));
            return self.fail_if(dispatched, format_args!("launch of `{}`", kernel.name()));
        }
        if !self.pending.accepts(sides) {
            self.flush();
        }
        self.pending.add_launch(launch, sides);
    }

    /// Sends the pending run to the best of its sides that can load its kernels.
    pub(super) fn flush(&mut self) {
        if self.pending.is_empty() {
            return;
        }
        let mut run = RunFacts {
            sides: self.pending.sides(),
            dependent_steps: self.pending.dependent_steps(),
            wide_barriers: self.pending.wide_barriers(),
            is_reusable: self.pieces.is_reusable(),
            reason_not_to_cut: self.reason_not_to_cut(),
        };
        while let Some((side, reason)) = route::choose(&run) {
            tracing::debug!("a run of {} launches goes {}: {reason}", self.pending.launches().len(), side.direction());
            let Err(error) = self.send_to(side) else { break };
            run.sides = run.sides.without(side);
            if run.sides.is_empty() {
                self.fail(error);
            } else {
                tracing::debug!("it cannot run {} after all: {error}", side.place());
            }
        }
        self.pending.clear();
    }

    /// On an error, nothing has been recorded, and the run is as it was.
    fn send_to(&mut self, side: Side) -> Result<()> {
        match side {
            // The driver's launches go into the current piece, and leave all of the program's state as it is.
            Side::Native => {
                for kernel in self.pending.launches().kernels() {
                    kernel.native().context(format_args!("launch of `{}`", kernel.name()))?;
                }
                self.record_natively()
            }
            Side::Cuda => {
                let cuda = self.recorder.sides.cuda()?;
                cuda.share_memory()?;
                let load =
                    |kernel: &Kernel| kernel.on_cuda().cloned().context(format_args!("launch of `{}`", kernel.name()));
                let ends_with_barrier = self.pending.ends_with_barrier();
                let run = cuda::Run::new(cuda, self.pending.launches_mut().try_take(load)?);
                self.cut(Work::Kernels(Arc::new(run), Vec::new()));
                if ends_with_barrier {
                    self.note_barrier();
                }
                Ok(())
            }
            Side::Shader => Err(Error::refused("shaders are dispatched one by one, and not as a run")),
        }
    }

    fn reason_not_to_cut(&self) -> Option<&'static str> {
        if self.state.unreplayable().is_some() {
            Some("the command buffer has state that cannot be replayed")
        } else if self.scopes.has_query() || self.pieces.inherits_queries() {
            Some("a query is active")
        } else if self.recorder.sides.cuda.as_ref().is_some_and(|cuda| cuda.memories.unreachable.any()) {
            Some("the program has addresses that CUDA cannot reach")
        } else {
            None
        }
    }

    fn record_natively(&mut self) -> Result<()> {
        self.end_dispatches();
        let (piece, pending) = (self.pieces.current(), &self.pending);
        self.state.restore(piece);
        // A launch runs whatever the condition. On NVIDIA's own path, one under a condition never ends.
        self.scopes.without_condition(piece, || {
            let timestamps = self.recorder.sides.profile.times_launches().then(|| {
                let launches =
                    pending.launches().iter().map(|launch| (launch.kernel.name().to_owned(), launch.geometry));
                Timestamps::start(&self.recorder.queries, piece, Track::InBand, launches.collect()).map(Arc::new)
            });
            let timestamps = timestamps.flatten();
            self.result.timestamps.extend(timestamps.clone().map(|timestamps| (timestamps, self.scopes.labels())));
            pending.record_inline(piece, |index, launch| {
                launch.kernel.launch_natively(piece, launch.geometry, launch.arguments)?;
                timestamps.iter().for_each(|timestamps| timestamps.mark(piece, index + 1));
                Ok(())
            })
        })
    }
}
