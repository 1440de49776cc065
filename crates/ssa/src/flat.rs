//! A kernel as one function, for a back end that has no calls.

use std::collections::BTreeMap;

use cuvee_ptx::ir::{self as ptx, Comparison, FunctionId};
use cuvee_ptx::limits::MAX_FRAME_BYTES;

use crate::analysis::reachable_blocks;
use crate::passes::{self, copy_callee};
use crate::{
    Block, Builder, End, Error, Function, InstData, MAX_OPERATIONS, Op, Options, Program, Replacements, SharedLayout,
    Trap, Values, Width, function_address,
};

/// Every call is inlined, an indirect one as a choice among its targets. Arithmetic is not expanded yet, and loops have
/// one entry but are not closed.
pub struct FlatKernel {
    /// Its frame holds those of all its callees.
    pub function: Function,
    pub shared: SharedLayout,
}

impl FlatKernel {
    pub fn build(module: &ptx::Module, kernel: &ptx::Kernel, options: Options) -> Result<Self, Error> {
        let Program { mut functions, indirect_targets, shared, .. } = Program::in_ssa(module, kernel, options)?;
        let mut function = functions.remove(&kernel.function).expect("a program has its kernel");
        if !functions.is_empty() || kernel.info.features.contains(cuvee_ptx::Features::INDIRECT_CALLS) {
            Flattener { module, functions: &functions, indirect_targets, calls: Vec::new() }.run(&mut function)?;
        }
        passes::simplify(&mut function);
        Ok(Self { function, shared })
    }
}

struct Flattener<'f> {
    module: &'f ptx::Module,
    functions: &'f BTreeMap<FunctionId, Function>,
    indirect_targets: Vec<FunctionId>,
    /// Each call that has been inlined, with the one that it was inside.
    calls: Vec<(FunctionId, Option<usize>)>,
}

/// What is under way while a block runs.
#[derive(Clone, Copy)]
struct Stack {
    /// The innermost of [`Flattener::calls`].
    call: Option<usize>,
    frame_end: u32,
}

impl Flattener<'_> {
    fn run(&mut self, function: &mut Function) -> Result<(), Error> {
        let (mut replacements, stack) =
            (Replacements::default(), Stack { call: None, frame_end: function.frame_bytes });
        let mut pending: Vec<_> = reachable_blocks(function).into_iter().map(|block| (block, stack)).collect();
        while let Some((mut block, stack)) = pending.pop() {
            let (insts, end) = (std::mem::take(&mut function.blocks[block].insts), function.blocks[block].end.clone());
            for inst in insts {
                let Op::Call(callee) = function.insts[inst].op else {
                    function.blocks[block].insts.push(inst);
                    continue;
                };
                let (mut call, after) = (function.insts[inst].clone(), function.add_block());
                for &result in &call.results {
                    replacements.insert(result, function.add_parameter(after, Width::B32));
                }
                let choices = match callee {
                    Some(callee) => vec![(block, callee)],
                    None => self.choose_target(&Builder::new(function, block), &mut call),
                };
                for (before, callee) in choices {
                    let (blocks, inner) = self.inline(function, callee, (before, &call, after), stack)?;
                    pending.extend(blocks.into_iter().map(|block| (block, inner)));
                }
                block = after;
            }
            function.blocks[block].end = end;
        }
        replacements.apply(function);
        Ok(())
    }

    /// Takes the address from the call, and branches to a new block for each function of the right signature.
    fn choose_target(&self, b: &Builder<'_>, call: &mut InstData) -> Vec<(Block, FunctionId)> {
        let address = call.arguments.remove(0);
        let fits = |id: &&FunctionId| {
            let ptx::Function { results_end, parameters_end, is_kernel, .. } = self.module.functions[**id];
            let words = [results_end, parameters_end - results_end].map(|bytes| bytes as usize / 4);
            !is_kernel && words == [call.results.len(), call.arguments.len()]
        };
        b.line.set(call.line);
        let choose = |&id: &FunctionId| {
            let (is_it, blocks) =
                (b.compare(address, Comparison::Eq, function_address(id)), [(); 2].map(|()| b.add_block()));
            b.end(End::Branch(is_it, blocks.map(Into::into)));
            b.block.set(blocks[1]);
            (blocks[0], id)
        };
        let choices = self.indirect_targets.iter().filter(fits).map(choose).collect();
        b.emit(Op::Trap(Trap::FunctionAddress), &[b.resize(address, Width::B32, false)], &[]);
        b.end(End::Exit);
        choices
    }

    fn inline(
        &mut self,
        function: &mut Function,
        id: FunctionId,
        (before, call, after): (Block, &InstData, Block),
        stack: Stack,
    ) -> Result<(Vec<Block>, Stack), Error> {
        let callee = &self.functions[&id];
        let callers = std::iter::successors(stack.call, |&call| self.calls[call].1);
        if callers.map(|call| self.calls[call].0).any(|caller| caller == id) {
            return Err(Error::Recursive { line: call.line, function: callee.name.clone() });
        }
        let offset = stack.frame_end.next_multiple_of(if callee.frame_bytes == 0 { 1 } else { callee.frame_align });
        let frame_end = offset + callee.frame_bytes;
        if function.insts.len() + function.blocks.len() + callee.insts.len() > MAX_OPERATIONS {
            return Err(Error::TooLarge);
        } else if u64::from(frame_end) > MAX_FRAME_BYTES {
            return Err(Error::FramesTooLarge);
        }
        (function.frame_bytes, function.frame_align) =
            (function.frame_bytes.max(frame_end), function.frame_align.max(callee.frame_align));
        let b = Builder::new(function, before);
        let (frame, mut returned) = (b.word(offset.into()), after);
        // What `alloca` takes is given back by the return.
        if callee.insts.values().any(|inst| matches!(inst.op, Op::Allocate(_))) {
            let top = b.resize(b.emit(Op::StackSave, &[], &[Width::B32])[0], Width::B64, false);
            returned = b.add_block();
            let words: Values =
                call.results.iter().map(|_| b.function_mut().add_parameter(returned, Width::B32)).collect();
            b.block.set(returned);
            b.emit(Op::StackRestore, &[top], &[]);
            b.end(End::Jump(crate::Edge { to: after, arguments: words }));
        }
        self.calls.push((id, stack.call));
        let blocks = copy_callee(function, callee, (before, call, returned), frame);
        Ok((blocks, Stack { call: Some(self.calls.len() - 1), frame_end }))
    }
}
