# Turns the options that `copyhold-server --help` lists into roff. For sed -n -E.
/^  --/,/^$/ {
    s/-/\\-/g
    s/`([^`]*)`/\\fB\1\\fR/g
    s/^  (\\-\\-([^ ]| [^ ])*) */.TP\n.B \1\n/
    s/^ +|\n$//
    /./p
}
