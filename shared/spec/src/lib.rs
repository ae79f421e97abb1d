//! The cluster spec: types, parsing and validation, without I/O.
