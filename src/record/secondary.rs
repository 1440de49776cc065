//! `vkCmdExecuteCommands`: the executing buffer is cut wherever a secondary one is.

use ash::vk;

use super::{
    Finished, Recording, Work,
    passes::{Pass, Resumed},
};

impl Recording {
    /// Takes each secondary buffer with its recording, which only one in an invalid state lacks.
    pub fn execute<'a>(&mut self, secondaries: impl Iterator<Item = (vk::CommandBuffer, Option<&'a Finished>)>) {
        self.current_piece();
        // Pieces with nothing between them are executed by one command.
        let mut pieces = Vec::new();
        for (handle, secondary) in secondaries {
            pieces.push(handle);
            secondary.into_iter().for_each(|secondary| self.follow(secondary, &mut pieces));
        }
        self.execute_pieces(&mut pieces);
    }

    fn follow(&mut self, secondary: &Finished, pieces: &mut Vec<vk::CommandBuffer>) {
        self.result.error = self.result.error.take().or_else(|| secondary.error.clone());
        self.result.query_events.extend_from_slice(&secondary.query_events);
        secondary.heap_tables.iter().for_each(|table| self.result.add_heap_table(table));
        for (timestamps, labels) in &secondary.timestamps {
            self.result.timestamps.push((timestamps.clone(), [&self.scopes.labels()[..], labels].concat()));
        }
        if secondary.passes.resumed == Resumed::EndedWithoutCut {
            self.refuse_deferred("which is in a secondary buffer that cannot be cut there");
        }
        // The pass may have been suspended still further out.
        if secondary.passes.resumed != Resumed::None && self.may_end_anothers_pass() {
            self.passes.resumed = Resumed::Open;
        }
        for (index, cut) in secondary.cuts.iter().enumerate() {
            self.execute_pieces(pieces);
            self.adopt_steps(secondary, index);
            match &cut.work {
                Work::PassEnd => self.set_pass(Pass::Outside),
                Work::Dispatch(aside) => self.execute_dispatch(*aside),
                work => self.cut(work.clone()),
            }
            pieces.push(cut.next_piece);
        }
        self.adopt_steps(secondary, secondary.cuts.len());
        for (launch, sides) in secondary.passes.deferred.iter() {
            self.passes.deferred.push(launch, sides);
        }
        if secondary.passes.has_changed {
            self.execute_pieces(pieces);
            self.set_pass(secondary.passes.now);
        }
    }

    fn execute_pieces(&mut self, pieces: &mut Vec<vk::CommandBuffer>) {
        if !pieces.is_empty() {
            let piece = self.current_piece();
            // SAFETY: these are the program's secondary buffers, or pieces of them that began the same way.
            unsafe { piece.next.core.cmd_execute_commands(piece.handle(), pieces) };
            pieces.clear();
        }
    }
}
