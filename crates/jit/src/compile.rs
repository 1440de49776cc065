//! From one kernel of a module to machine code.

use crate::check::Probes;
use crate::codegen::{self, Unit};
use crate::plan::{Plan, Wait};
use crate::runtime::Program;
use crate::source::KernelSource;
use crate::variables::Variables;
use crate::{CompileError, MAX_CELL_BYTES, Options, Vectors};

pub fn compile(
    KernelSource { module, kernel }: KernelSource<'_>,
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
    let code = codegen::generate(Unit {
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
        constants: (variables.constant_base(), variables.constant_bytes()),
        probes,
        code,
    })
}
