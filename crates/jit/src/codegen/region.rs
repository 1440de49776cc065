//! The frame of a region's function: the loop over threads, and the ways out of it.

use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::isa::TargetFrontendConfig;
use cranelift_frontend::FunctionBuilder;
use cuvee_ssa::Op;
use cuvee_ssa::analysis::{Lockstep, floats, reachable_insts};

use super::{Emitter, Unit, vector};
use crate::lanes::{LANES, WARP_SIZE};
use crate::plan::{Point, Region};
use crate::runtime::Callout;

/// Builds a [`RegionCode`](crate::runtime::RegionCode), and returns the callouts that it points to.
#[expect(clippy::vec_box, reason = "the code holds their addresses")]
pub fn build<'a>(
    mut builder: FunctionBuilder<'a>,
    (unit, indirect_entries): (Unit<'a>, &'a [Point]),
    (region, lockstep): (&'a Region, Option<&'a Lockstep>),
    target: TargetFrontendConfig,
) -> Vec<Box<Callout>> {
    let [entry, each_thread, next_thread, fault, done] = std::array::from_fn(|_| builder.create_block());
    builder.append_block_params_for_function_params(entry);
    builder.switch_to_block(entry);
    let [arena, first, end, masks] = std::array::from_fn(|index| builder.block_params(entry)[index]);
    builder.ins().jump(each_thread, &[first.into()]);
    let thread = builder.append_block_param(each_thread, I64);
    let [callout, culprit_thread, culprit] = std::array::from_fn(|_| builder.append_block_param(fault, I64));
    builder.switch_to_block(each_thread);

    let function = &region.function;
    let insts = reachable_insts(function);
    let mut emitter = Emitter {
        builder,
        unit,
        indirect_entries,
        region,
        function,
        floats: floats(function),
        written: insts.filter_map(|inst| if let Op::Output(cell) = inst.op { Some(cell) } else { None }).collect(),
        arena,
        thread,
        fault,
        done,
        line: function.line,
        // Regions that run one after another then tend to use different cache entries.
        checked_accesses: [region.point as usize * 11; 6],
        callouts: Vec::new(),
    };
    let threads_at_once = match lockstep {
        Some(lockstep) if region.warp_steps.is_empty() => {
            vector::body(&mut emitter, lockstep, masks, next_thread);
            LANES
        }
        Some(lockstep) => {
            vector::warp_run(&mut emitter, lockstep, masks, next_thread);
            WARP_SIZE
        }
        None => {
            emitter.scalar_body(next_thread);
            1
        }
    };

    emitter.continue_in(next_thread);
    let next = emitter.ins().iadd_imm_u(thread, threads_at_once as i64);
    let more = emitter.ins().icmp(IntCC::UnsignedLessThan, next, end);
    emitter.ins().brif(more, each_thread, &[next.into()], done, &[]);

    emitter.continue_aside(fault);
    emitter.thread = culprit_thread;
    emitter.set_row(0, &[culprit]);
    let only_lane = emitter.constant(I64, 1);
    emitter.call_runtime(callout, only_lane);
    emitter.ins().jump(done, &[]);

    let Emitter { mut builder, callouts, .. } = emitter;
    builder.switch_to_block(done);
    builder.ins().return_(&[]);
    builder.seal_all_blocks();
    builder.finalize(target);
    callouts
}
