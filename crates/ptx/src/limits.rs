//! Bounds on a module. Text beyond one gets an error, so no input can exhaust the stack or ask for endless memory.

/// The length of the text.
pub const MAX_TEXT_BYTES: usize = 256 << 20;
/// The instructions, labels, scopes and declared names of a module. Compilers write about one for each 32 bytes.
pub const MAX_STATEMENTS: usize = 1 << 22;
/// The operands and modifiers of a module, with the addresses in its initialisers and the targets of its branches.
pub const MAX_OPERANDS: usize = 1 << 24;
/// Brackets and operators inside one another, in an operand or an initialiser.
pub const MAX_EXPRESSION_DEPTH: u32 = 64;
/// `{ }` scopes inside one another, in a function.
pub const MAX_SCOPE_DEPTH: usize = 256;
/// The dimensions of one array.
pub const MAX_DIMENSIONS: usize = 16;
/// The size of one variable.
pub const MAX_VARIABLE_BYTES: u64 = 1 << 40;
/// The alignment of one variable.
pub const MAX_ALIGNMENT: u64 = 1 << 16;
/// All parameters of one kernel, as in CUDA.
pub const MAX_PARAMETER_BYTES: u64 = 32764;
/// The `.local` and `.param` variables of one function, as in CUDA.
pub const MAX_FRAME_BYTES: u64 = 512 << 10;
/// All `.const` variables of one module, as in CUDA.
pub const MAX_CONSTANT_BYTES: u64 = 64 << 10;
/// The newest `.version` that is lowered. A later one may give an old instruction a new meaning.
pub const MAX_MAJOR_VERSION: u32 = 9;
/// The highest `.target` that is lowered. Whatever such a target adds to the instruction set is refused by name.
pub const MAX_ARCHITECTURE: u32 = 199;

/// Whether the host could give this much more memory now. Rust aborts where an ordinary allocation fails, so work that
/// makes very many of them asks first.
pub fn host_has(bytes: usize) -> bool {
    let mut probe = Vec::<u8>::new();
    std::hint::black_box(&mut probe).try_reserve_exact(bytes).is_ok()
}
