package wasmfile

// An Opcode names an instruction. One with a prefix byte holds it in bits 16 to 23.
type Opcode uint32

const (
	prefixMisc Opcode = 0xfc << 16
	prefixSIMD Opcode = 0xfd << 16
)

// The instructions that rewriters look for or emit.
const (
	OpUnreachable   Opcode = 0x00
	OpNop           Opcode = 0x01
	OpBlock         Opcode = 0x02
	OpLoop          Opcode = 0x03
	OpIf            Opcode = 0x04
	OpElse          Opcode = 0x05
	OpEnd           Opcode = 0x0b
	OpBr            Opcode = 0x0c
	OpBrIf          Opcode = 0x0d
	OpBrTable       Opcode = 0x0e
	OpReturn        Opcode = 0x0f
	OpCall          Opcode = 0x10
	OpCallIndirect  Opcode = 0x11
	OpDrop          Opcode = 0x1a
	OpLocalGet      Opcode = 0x20
	OpLocalSet      Opcode = 0x21
	OpLocalTee      Opcode = 0x22
	OpGlobalGet     Opcode = 0x23
	OpGlobalSet     Opcode = 0x24
	OpTableSet      Opcode = 0x26
	OpMemoryGrow    Opcode = 0x40
	OpI32Const      Opcode = 0x41
	OpI64Const      Opcode = 0x42
	OpI64LtS        Opcode = 0x53
	OpI64LeS        Opcode = 0x57
	OpI64Add        Opcode = 0x7c
	OpI64Sub        Opcode = 0x7d
	OpI64ExtendI32U Opcode = 0xad
	OpMemoryInit           = prefixMisc | 8
	OpDataDrop             = prefixMisc | 9
	OpMemoryCopy           = prefixMisc | 10
	OpMemoryFill           = prefixMisc | 11
	OpTableInit            = prefixMisc | 12
	OpElemDrop             = prefixMisc | 13
	OpTableCopy            = prefixMisc | 14
	OpTableGrow            = prefixMisc | 15
	OpTableFill            = prefixMisc | 17
)

// Code is a sequence of instructions being written. Its methods work as append does.
type Code []byte

// Op appends instructions that have no prefix and no operand.
func (c Code) Op(ops ...Opcode) Code {
	for _, op := range ops {
		c = append(c, byte(op))
	}
	return c
}

// Index appends an instruction whose one operand is an index.
func (c Code) Index(op Opcode, index uint32) Code { return AppendU32(c.Op(op), index) }

// Const appends an i32 or i64 constant.
func (c Code) Const(t ValueType, v int64) Code {
	if t == I32 {
		return c.Op(OpI32Const).signed(v)
	}
	return c.Op(OpI64Const).signed(v)
}

// If opens a block that runs when the top of the stack is not zero, and leaves nothing.
func (c Code) If() Code { return append(c.Op(OpIf), 0x40) }

// Block opens a block whose signature is the type at that index.
func (c Code) Block(typeIndex uint32) Code { return c.Op(OpBlock).signed(int64(typeIndex)) }

func (c Code) signed(v int64) Code {
	for ; v < -64 || v > 63; v >>= 7 {
		c = append(c, byte(v)|0x80)
	}
	return append(c, byte(v)&0x7f)
}
