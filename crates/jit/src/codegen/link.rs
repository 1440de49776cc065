//! Compiles a kernel's regions, on several threads if there are many, and makes them executable.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{Function, InstBuilder, UserFuncName, types};
use cranelift_codegen::isa::{CallConv, OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, Linkage, Module, ModuleError, ModuleReloc, default_libcall_names};

use super::callouts::signature;
use super::{Unit, region};
use crate::arena::Arena;
use crate::plan::{self, EXITED, Point, Wait};
use crate::runtime::{Callout, Code, Exchange, RegionCode, Step, WarpRun, callout};
use crate::{CompileError, compiler_thread};

/// A further thread is worth starting for this many instructions.
const INSTRUCTIONS_PER_THREAD: usize = 1000;

struct Compiled {
    bytes: Vec<u8>,
    relocations: Vec<ModuleReloc>,
}

struct CompiledRegion {
    point: Point,
    is_warp_run: bool,
    code: Compiled,
    #[expect(clippy::vec_box, reason = "the code holds their addresses")]
    callouts: Vec<Box<Callout>>,
    only_exit: Option<Point>,
    in_vectors: bool,
}

fn internal(error: impl std::fmt::Debug) -> CompileError {
    CompileError::Unsupported(format!("the code generator failed: {error:?}"))
}

fn link_error(error: ModuleError) -> CompileError {
    match error {
        ModuleError::Allocation { .. } => CompileError::OutOfMemory(format!("no memory for the code: {error}")),
        _ => internal(error),
    }
}

fn host_isa() -> Result<OwnedTargetIsa, CompileError> {
    let mut flags = settings::builder();
    let verify = if cfg!(debug_assertions) { "true" } else { "false" };
    for (name, value) in [("opt_level", "speed"), ("enable_verifier", verify), ("unwind_info", "false")] {
        flags.set(name, value).map_err(internal)?;
    }
    cranelift_native::builder().map_err(internal)?.finish(settings::Flags::new(flags)).map_err(internal)
}

fn compile(isa: &dyn TargetIsa, context: &mut Context) -> Result<Compiled, CompileError> {
    context.compile(isa, &mut ControlPlane::default()).map_err(|error| internal(error.inner))?;
    let code = context.compiled_code().ok_or_else(|| internal("no code"))?;
    // Only calls into the C library need them, on a CPU that lacks an instruction such as FMA.
    let relocate = |relocation| ModuleReloc::from_mach_reloc(relocation, &context.func, FuncId::from_u32(0));
    Ok(Compiled {
        bytes: code.code_buffer().to_vec(),
        relocations: code.buffer.relocs().iter().map(relocate).collect(),
    })
}

fn trampoline(isa: &dyn TargetIsa) -> Result<Compiled, CompileError> {
    let mut function = Function::with_name_signature(UserFuncName::default(), signature(CallConv::PreserveAll, 4));
    let mut scratch = FunctionBuilderContext::new();
    let mut builder = FunctionBuilder::new(&mut function, &mut scratch);
    let entry = builder.create_block();
    builder.append_block_params_for_function_params(entry);
    builder.switch_to_block(entry);
    let arguments = builder.block_params(entry).to_vec();
    let callee = builder.import_signature(signature(isa.default_call_conv(), 4));
    let address = builder.ins().iconst(types::I64, callout::call as *const () as i64);
    builder.ins().call_indirect(callee, address, &arguments);
    builder.ins().return_(&[]);
    builder.seal_all_blocks();
    builder.finalize(isa.frontend_config());
    compile(isa, &mut Context::for_function(function))
}

/// What a profiler calls a region. Each needs a name of its own, and a kernel may have very many, so a long one is cut.
fn region_name(unit: Unit<'_>, region: &CompiledRegion) -> String {
    let (kernel, point, kind) = (unit.name, region.point, if region.is_warp_run { "warp run" } else { "region" });
    match unit.plan.points.len() {
        1 => format!("{kernel:.200}"),
        _ => format!("{kernel:.200} [{kind} {point}, PTX line {}]", unit.plan.wait(point).1),
    }
}

/// Returns the address of each function. Under `perf record`, Cranelift writes their names where `perf` looks for them.
fn link<'c>(
    memory: &mut JITModule,
    code: impl Iterator<Item = (String, &'c Compiled)>,
) -> Result<Vec<*const u8>, CompileError> {
    let mut ids = Vec::new();
    for (name, compiled) in code {
        let id = memory.declare_function(&name, Linkage::Local, &memory.make_signature()).map_err(link_error)?;
        memory.define_function_bytes(id, 64, &compiled.bytes, &compiled.relocations).map_err(link_error)?;
        ids.push(id);
    }
    memory.finalize_definitions().map_err(link_error)?;
    Ok(ids.into_iter().map(|id| memory.get_finalized_function(id)).collect())
}

extern "C" fn no_code(_: *mut Arena, _: u64, _: u64, _: *const u32) {}

/// Makes the machine code of a kernel.
pub fn generate(unit: Unit<'_>) -> Result<Code, CompileError> {
    let (isa, plan) = (host_isa()?, unit.plan);
    let mut indirect_entries = vec![EXITED; plan.indirect_targets.last().map_or(0, |last| last + 1)];
    plan.indirect_targets.iter().for_each(|id| indirect_entries[*id] = plan.functions[id].first_point);
    let (regions, trampoline) = (compile_regions(unit, &indirect_entries, &*isa)?, trampoline(&*isa)?);

    let (exchange, warp_run, next) = (None, None, None);
    let exited = Step { code: no_code, in_vectors: false, wait: Wait::Exited, exchange, warp_run, line: 0, next };
    let mut code = Code {
        memory: None,
        steps: vec![exited],
        trampoline: 0,
        callouts: Vec::new(),
        _indirect_entries: indirect_entries,
    };
    let memory = code.memory.insert(JITModule::new(JITBuilder::with_isa(isa, default_libcall_names())));
    let named = regions.iter().map(|region| (region_name(unit, region), &region.code));
    let addresses = link(memory, [("softcuda's trampoline".to_owned(), &trampoline)].into_iter().chain(named))?;
    code.trampoline = addresses[0] as u64;
    let mut exchanges = HashMap::new();
    for (region, &address) in regions.into_iter().zip(&addresses[1..]) {
        // SAFETY: `region::build` gave the function this signature, in the host's calling convention.
        let entry = unsafe { std::mem::transmute::<*const u8, RegionCode>(address) };
        if region.is_warp_run {
            code.steps[region.point as usize].warp_run = region.only_exit.map(|end| WarpRun { code: entry, end });
        } else {
            let (wait, line) = plan.wait(region.point);
            let form = if let Wait::Matrix(form) = wait { Some(form) } else { None };
            let exchange =
                form.map(|form| exchanges.entry(form).or_insert_with(|| Arc::new(Exchange::new(form))).clone());
            let (in_vectors, next) = (region.in_vectors, region.only_exit);
            code.steps.push(Step { code: entry, in_vectors, wait, exchange, warp_run: None, line, next });
        }
        code.callouts.extend(region.callouts);
    }
    Ok(code)
}

/// Returns the regions in the order of their points, each followed by its run of warp instructions if it has one.
fn compile_regions(
    unit: Unit<'_>,
    indirect_entries: &[Point],
    isa: &dyn TargetIsa,
) -> Result<Vec<CompiledRegion>, CompileError> {
    let next = AtomicUsize::new(1);
    let work = || -> Result<Vec<_>, CompileError> {
        let (mut context, mut scratch, mut done) = (Context::new(), FunctionBuilderContext::new(), Vec::new());
        loop {
            let point = next.fetch_add(1, Ordering::Relaxed);
            if point > unit.plan.points.len() {
                return Ok(done);
            }
            let point = point as Point;
            // The checker has to see each meeting of a warp.
            let warp_run = if unit.has_probes { None } else { unit.plan.warp_run(point) };
            for region in [unit.plan.region(point)].into_iter().chain(warp_run) {
                if cfg!(debug_assertions) {
                    cuvee_ssa::verify(&region.function).map_err(internal)?;
                }
                let lockstep = plan::lockstep(unit.plan, &region, unit.vectors);
                context.clear();
                context.func.signature = signature(isa.default_call_conv(), 4);
                let builder = FunctionBuilder::new(&mut context.func, &mut scratch);
                let source = (&region, lockstep.as_ref());
                let callouts = region::build(builder, (unit, indirect_entries), source, isa.frontend_config());
                let (code, only_exit) = (compile(isa, &mut context)?, region.only_exit);
                let (in_vectors, is_warp_run) = (lockstep.is_some(), !region.warp_steps.is_empty());
                done.push(CompiledRegion { point, is_warp_run, code, callouts, only_exit, in_vectors });
            }
        }
    };
    let instructions: usize = unit.plan.functions.values().map(|own| own.function.insts.len()).sum();
    let wanted = (instructions / INSTRUCTIONS_PER_THREAD).min(unit.plan.points.len());
    let threads = if wanted > 1 { wanted.min(std::thread::available_parallelism().map_or(1, usize::from)) } else { 1 };
    let parts: Result<Vec<Vec<_>>, CompileError> = std::thread::scope(|scope| {
        let helpers: Vec<_> =
            (1..threads).map_while(|_| compiler_thread::builder().spawn_scoped(scope, work).ok()).collect();
        let own = work();
        let joined: Vec<_> = helpers.into_iter().map(|helper| helper.join()).collect();
        joined
            .into_iter()
            .map(|part| part.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .chain([own])
            .collect()
    });
    let mut regions: Vec<_> = parts?.into_iter().flatten().collect();
    regions.sort_unstable_by_key(|region| (region.point, region.is_warp_run));
    Ok(regions)
}
