//! From one kernel of a module to machine code.

use std::time::Duration;

use cuvee_ptx::ir;

use crate::check::Probes;
use crate::codegen::{Code, Unit, has_vectors};
use crate::float_state::DefaultFloatState;
use crate::plan::{Plan, Wait};
use crate::runtime::Program;
use crate::variables::Variables;
use crate::{CompileError, MAX_CELL_BYTES};

/// Where the threads of a block run eight at a time, in vectors. That needs a block whose width is a multiple of 8.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Vectors {
    Never,
    /// In each part of a kernel where that is expected to be faster.
    #[default]
    WherePaying,
    /// Wherever they can.
    Always,
}

/// How to compile a module's kernels. No setting but the checks changes what a correct kernel computes.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    bounds_checks: bool,
    vectors: Vectors,
    optimize: bool,
    /// Set if the checker is on.
    hang_limit: Option<Duration>,
}

impl Default for Options {
    fn default() -> Self {
        Self { bounds_checks: true, vectors: Vectors::default(), optimize: true, hang_limit: None }
    }
}

impl Options {
    /// Drops the checks on the bounds and alignment of accesses.
    ///
    /// # Safety
    /// Every kernel that is launched from a module with these options must touch only memory that is valid for it to
    /// touch, as the host program's own code must.
    pub unsafe fn without_checks(self) -> Self {
        Self { bounds_checks: false, ..self }
    }

    /// Turns the checker on, and with it the checks on accesses. A launch that outlasts `hang_limit` is ended.
    pub fn with_checker(self, hang_limit: Duration) -> Self {
        Self { hang_limit: Some(hang_limit), bounds_checks: true, ..self }
    }

    pub fn with_vectors(self, vectors: Vectors) -> Self {
        Self { vectors, ..self }
    }

    /// Scalar code, from only the passes that cannot be left out. Tests compare other code with this.
    pub fn unoptimized(self) -> Self {
        Self { optimize: false, vectors: Vectors::Never, ..self }
    }

    pub(crate) fn has_checker(self) -> bool {
        self.hang_limit.is_some()
    }

    pub(crate) fn allows_vectors(self) -> bool {
        self.vectors != Vectors::Never && has_vectors()
    }
}

/// Cranelift's stack use and its thread-local state stay off the program's threads.
pub(crate) fn compiler_thread() -> std::thread::Builder {
    std::thread::Builder::new().name("cuvee-compile".to_owned()).stack_size(16 << 20)
}

pub(crate) fn on_compiler_thread<T: Send>(
    work: impl FnOnce() -> Result<T, CompileError> + Send,
) -> Result<T, CompileError> {
    let work = || {
        let _float_state = DefaultFloatState::enter();
        work()
    };
    std::thread::scope(|scope| {
        let no_thread = |error| CompileError::OutOfMemory(format!("cannot start the compiler's thread: {error}"));
        compiler_thread().spawn_scoped(scope, work).map_err(no_thread)?.join().unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            Err(CompileError::Unsupported(format!("the compiler panicked: {}", text.unwrap_or("no message"))))
        })
    })
}

pub(crate) fn compile(
    (module, kernel): (&ir::Module, &ir::Kernel),
    variables: &Variables,
    options: Options,
) -> Result<Program, CompileError> {
    let Options { bounds_checks, vectors, optimize, hang_limit } = options;
    let program = cuvee_ssa::Program::build(module, kernel, cuvee_ssa::Options { optimize, ..Default::default() });
    let mut program = program.map_err(|error| match error {
        cuvee_ssa::Error::OutOfMemory => CompileError::OutOfMemory(error.to_string()),
        _ => CompileError::Unsupported(error.to_string()),
    })?;
    let probes = hang_limit.map(|limit| Probes::insert(module, &mut program, limit)).transpose()?;
    let Some(plan) = Plan::new(program, vectors != Vectors::Never).filter(|it| it.cell_bytes <= MAX_CELL_BYTES) else {
        return Err(CompileError::Unsupported("too many values are live across barriers and calls".to_owned()));
    };
    let code = Code::new(Unit {
        name: &cuvee_ptx::demangle(&kernel.info.name),
        plan: &plan,
        variables,
        parameter_bytes: kernel.info.parameter_bytes,
        bounds_checks,
        vectors,
        has_probes: probes.is_some(),
    })?;
    let own = &plan.functions[&plan.kernel];
    Ok(Program {
        entry: own.first_point,
        cell_bytes: plan.cell_bytes,
        frame_bytes: own.function.frame_bytes,
        frame_align: plan.frame_align,
        stack_bytes: plan.calls.stack_bytes(plan.kernel, plan.frame_align),
        stack_stride: plan.stack_stride(),
        stack_mask: plan.stack_mask(),
        control_bytes: plan.calls.control_bytes(plan.kernel),
        polls: code.steps.iter().any(|step| step.wait == Wait::Turn),
        dynamic_shared_offset: plan.shared.dynamic_offset as u32,
        probes,
        code,
    })
}
