//! What the invocations of a subgroup or a workgroup do together.

use cuvee_ptx::ir::Reduction;
use cuvee_ssa::InstData;
use rspirv::dr::Operand;
use rspirv::spirv::{BuiltIn, Capability, ExecutionMode, GroupOperation, Op, Scope, Word};

use super::{Scalar, Ty, Writer};
use crate::Capabilities;
use crate::intrinsic::Intrinsic;

const BALLOT: Ty = Ty::Vector(Scalar::U32, 4);

impl Writer<'_> {
    pub fn intrinsic(&mut self, intrinsic: Intrinsic, inst: &InstData) {
        use Capability::{
            GroupNonUniformArithmetic, GroupNonUniformBallot, GroupNonUniformShuffle, GroupNonUniformVote,
        };
        let arguments: Vec<_> = inst.arguments.iter().map(|&value| self.bits(value)).collect();
        let (word, truth) = (Ty::Scalar(Scalar::U32), Ty::Scalar(Scalar::Bool));
        let id = match intrinsic {
            Intrinsic::Yield => unreachable!("the scheduler replaces each yield"),
            Intrinsic::SubgroupBarrier => return self.barrier(Scope::Subgroup),
            Intrinsic::WorkgroupBarrier => return self.barrier(Scope::Workgroup),
            Intrinsic::InvocationIndex => self.built_in(BuiltIn::LocalInvocationIndex, word),
            Intrinsic::SubgroupIndex | Intrinsic::SubgroupLane => {
                self.require(Capability::GroupNonUniform);
                let is_lane = intrinsic == Intrinsic::SubgroupLane;
                self.built_in(if is_lane { BuiltIn::SubgroupLocalInvocationId } else { BuiltIn::SubgroupId }, word)
            }
            Intrinsic::Ballot => {
                let all = self.across(Op::GroupNonUniformBallot, GroupNonUniformBallot, BALLOT, None, &arguments);
                for (index, &result) in (0..).zip(&inst.results) {
                    let id = self.extract(Scalar::U32, all, index);
                    self.define(result, id, Scalar::U32);
                }
                return;
            }
            Intrinsic::CountLanes => {
                let all = self.across(Op::GroupNonUniformBallot, GroupNonUniformBallot, BALLOT, None, &arguments);
                let reduce = Some(GroupOperation::Reduce);
                self.across(Op::GroupNonUniformBallotBitCount, GroupNonUniformBallot, word, reduce, &[all])
            }
            Intrinsic::AnyLane => self.across(Op::GroupNonUniformAny, GroupNonUniformVote, truth, None, &arguments),
            Intrinsic::Elect => self.across(Op::GroupNonUniformElect, Capability::GroupNonUniform, truth, None, &[]),
            Intrinsic::Shuffle => {
                self.across(Op::GroupNonUniformShuffle, GroupNonUniformShuffle, word, None, &arguments)
            }
            Intrinsic::ShuffleXor => {
                self.across(Op::GroupNonUniformShuffleXor, GroupNonUniformShuffle, word, None, &arguments)
            }
            Intrinsic::Reduce(reduction) => {
                let op = match reduction {
                    Reduction::Add => Op::GroupNonUniformIAdd,
                    Reduction::Min { signed: true } => Op::GroupNonUniformSMin,
                    Reduction::Min { signed: false } => Op::GroupNonUniformUMin,
                    Reduction::Max { signed: true } => Op::GroupNonUniformSMax,
                    Reduction::Max { signed: false } => Op::GroupNonUniformUMax,
                    Reduction::And => Op::GroupNonUniformBitwiseAnd,
                    Reduction::Or => Op::GroupNonUniformBitwiseOr,
                    Reduction::Xor => Op::GroupNonUniformBitwiseXor,
                };
                self.across(op, GroupNonUniformArithmetic, word, Some(GroupOperation::Reduce), &arguments)
            }
        };
        self.define(inst.results[0], id, Scalar::bits(self.width(inst.results[0])));
    }

    fn across(&mut self, op: Op, needs: Capability, ty: Ty, group: Option<GroupOperation>, arguments: &[Word]) -> Word {
        self.require(Capability::GroupNonUniform);
        self.require(needs);
        let head = [Operand::IdScope(self.word(Scope::Subgroup as u32))].into_iter().chain(group.map(Operand::from));
        self.expression(op, ty, head.chain(super::ids(arguments)).collect())
    }

    /// Subgroup operations follow divergent conditionals, and count on the subgroup being whole again there. Drivers do
    /// that anyway, and this makes it a promise.
    pub fn finish_subgroups(&mut self) {
        if self.capabilities.contains(&Capability::GroupNonUniform)
            && self.target.has(Capabilities::MAXIMAL_RECONVERGENCE)
        {
            self.require_extension("SPV_KHR_maximal_reconvergence");
            self.b.execution_mode(self.main, ExecutionMode::MaximallyReconvergesKHR, []);
        }
    }
}
