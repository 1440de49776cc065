//! For each part of the tree, the threads that have to run it together.

use cuvee_ssa::{Block, Function};

use super::{Analysis, Layout, Level};
use crate::structure::{Node, Sequence};

pub struct Meetings<'m> {
    function: &'m Function,
    analysis: &'m Analysis,
    layout: Layout,
    /// By sequence.
    levels: Vec<Level>,
    /// The sides of conditionals that jump out of their loop, each with that loop's level. All threads that are still in
    /// the loop take such a side together, so what the loop leaves behind needs no mask.
    jumps: Vec<Level>,
}

impl<'m> Meetings<'m> {
    pub fn new(function: &'m Function, analysis: &'m Analysis, layout: Layout) -> Self {
        let levels = vec![Level::Thread; analysis.structure.sequences];
        let mut this = Self { function, analysis, layout, jumps: levels.clone(), levels };
        this.measure(&analysis.structure.body);
        this
    }

    pub fn level(&self, node: &Node) -> Level {
        match node {
            Node::Block(block) if self.analysis.joint.contains(*block) => {
                self.function.insts_of(*block).map(|inst| Level::of(inst.op)).max().unwrap_or_default()
            }
            _ => node.sequences().iter().map(|it| self.levels[it.id].max(self.jumps[it.id])).max().unwrap_or_default(),
        }
    }

    pub fn level_of(&self, sequence: &Sequence) -> Level {
        self.levels[sequence.id]
    }

    pub fn jumps_out(&self, side: &Sequence) -> bool {
        self.jumps[side.id] != Level::Thread
    }

    /// Whether every thread that comes to the end of a part of a loop's body goes round again.
    pub fn always_repeats(&self, sequence: &Sequence, header: Block) -> bool {
        let stays = |side: &Sequence| self.jumps_out(side) || self.always_repeats(side, header);
        sequence.waiting.iter().all(|&place| place == Some(header))
            || matches!(sequence.nodes.last(), Some(Node::If(_, sides)) if sides.iter().all(stays))
    }

    /// Whether threads that agree at one level are all those of the subgroup or workgroup that `needed` stands for.
    pub fn suffices(&self, agreed: Level, needed: Level) -> bool {
        agreed == Level::Block || (agreed >= needed && self.layout.subgroup_is_one_warp())
    }

    fn measure(&mut self, sequence: &Sequence) {
        for node in &sequence.nodes {
            node.sequences().iter().for_each(|inner| self.measure(inner));
            if let Node::Loop(header, body) = node
                && let level = self.levels[body.id]
                && level != Level::Thread
                && self.suffices(self.analysis.uniformity.at_loop(*header).survivors, level)
            {
                self.find_jumps(body, *header, level);
            }
            self.levels[sequence.id] = self.levels[sequence.id].max(self.level(node));
        }
    }

    /// Follows the way to the latch, for as long as no thread waits aside.
    fn find_jumps(&mut self, sequence: &Sequence, header: Block, level: Level) {
        let repeats = |side: &Sequence| side.waiting.contains(&Some(header));
        match sequence.nodes.last() {
            Some(Node::If(condition, sides)) if let Some(stays) = sides.iter().position(repeats) => {
                let leaves = &sides[1 - stays];
                if self.suffices(self.analysis.uniformity.level(*condition), level) {
                    self.jumps[leaves.id] = level;
                } else if super::uniformity::has_survivors(leaves) {
                    return;
                }
                self.find_jumps(&sides[stays], header, level);
                let inner = sequence.nodes.last().map(|node| self.level(node)).unwrap_or_default();
                self.levels[sequence.id] = self.levels[sequence.id].max(inner);
            }
            _ => {}
        }
    }
}
