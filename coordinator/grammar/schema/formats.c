/* The formats that JSON Schema defines, after the RFCs that it names. Each pattern leaves out the
 * forms that common validators and parsers refuse, such as leap seconds and the year 0. */
#include <string.h>

#include "coordinator/grammar/schema/formula.h"

#define YEAR "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
#define FOURS "(0[48]|[2468][048]|[13579][26])"
#define DATE                                                                                       \
    "(" YEAR "-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|"                  \
    "(0[13578]|1[02])-31)|([0-9]{2}" FOURS "|" FOURS "00)-02-29)"
#define CLOCK "([01][0-9]|2[0-3]):[0-5][0-9]"
#define TIME CLOCK ":[0-5][0-9](\\.[0-9]{1,9})?(Z|[+-]" CLOCK ")"
#define SPAN_TIME "T([0-9]+H([0-9]+M([0-9]+S)?)?|[0-9]+M([0-9]+S)?|[0-9]+S)"
#define SPAN_DATE "([0-9]+Y([0-9]+M([0-9]+D)?)?|[0-9]+M([0-9]+D)?|[0-9]+D)"
#define OCTET "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define HEX "[0-9a-fA-F]"
#define H16 HEX "{1,4}"
#define LOW32 "(" H16 ":" H16 "|" IPV4 ")"
#define UP_TO(count) "((" H16 ":){0," #count "}" H16 ")?::"
#define IPV6                                                                                       \
    "(((" H16 ":){6}|::(" H16 ":){5}|" UP_TO(0) "(" H16 ":){4}|" UP_TO(1) "(" H16 ":){3}|" UP_TO(  \
        2) "(" H16 ":){2}|" UP_TO(3) H16 ":|" UP_TO(4) ")" LOW32 "|" UP_TO(5) H16 "|" UP_TO(6) ")"
#define LABEL "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
#define HOSTNAME "(?=.{1,253}$)" LABEL "(\\." LABEL ")*"
#define ATOM "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+"
#define DOMAIN "[a-zA-Z0-9]+(-+[a-zA-Z0-9]+)*"
#define EMAIL ATOM "(\\." ATOM ")*@" DOMAIN "(\\." DOMAIN ")+"

/* `more` is further members of a class. */
#define SAFE(more) "([a-zA-Z0-9._~!$&'()*+,;=" more "-]|%" HEX "{2})"
#define AUTHORITY(wide)                                                                            \
    "//(" SAFE(wide ":") "*@)?(" SAFE(wide) "*|\\[" IPV6 "\\])(:[0-9]*)?(/" SAFE(wide ":@/") "*)?"
#define PATH(wide) SAFE(wide ":@") SAFE(wide ":@/") "*"
#define ENDING(wide) "(\\?" SAFE(wide ":@/?") "*)?(#" SAFE(wide ":@/?") "*)?"
#define URI(wide) "[a-zA-Z][a-zA-Z0-9+.-]*:(" AUTHORITY(wide) "|/?(" PATH(wide) ")?)" ENDING(wide)
#define RELATIVE(wide)                                                                             \
    "(" AUTHORITY(wide) "|/(" PATH(wide) ")?|" SAFE(wide "@") "+(/" SAFE(                          \
        wide ":@/") "*)?|)" ENDING(wide)
#define WIDE "\\u00A0-\\uD7FF"
#define POINTER "(/([^~/]|~[01])*)*"
#define VARIABLE "[a-zA-Z0-9_]+(\\.[a-zA-Z0-9_]+)*(\\*|:[1-9][0-9]{0,3})?"

/* Regexes are not a regular language, so these have groups two deep and only the usual ranges. */
#define ESCAPE "\\\\[dDsSwWnrt.*+?^$|(){}\\[\\]\\\\/]"
#define CLASS "\\[\\^?(a-[fz]|A-[FZ]|[01]-9|[^\\[\\]\\\\^-]|" ESCAPE ")+-?\\]"
#define PIECES(group)                                                                              \
    "([|^$]|([^\\\\^$|?*+(){}\\[\\]]|" ESCAPE "|" CLASS group                                      \
    ")(([?*+]|\\{[0-9]{1,3},?\\}|\\{[01],[1-9][0-9]{0,2}\\})\\?"                                   \
    "?)?)*"
#define GROUP(inside) "|\\((\\?:)?" inside "\\)"

static const char *const formats[][2] = {
    {"date", DATE},
    {"time", TIME},
    {"date-time", DATE "T" TIME},
    {"duration", "P(" SPAN_DATE "(" SPAN_TIME ")?|" SPAN_TIME "|[0-9]+W)"},
    {"email", EMAIL},
    {"idn-email", EMAIL},
    {"hostname", HOSTNAME},
    {"idn-hostname", HOSTNAME},
    {"ipv4", IPV4},
    {"ipv6", IPV6},
    {"uuid", HEX "{8}(-" HEX "{4}){3}-" HEX "{12}"},
    {"uri", URI("")},
    {"iri", URI(WIDE)},
    {"uri-reference", URI("") "|" RELATIVE("")},
    {"iri-reference", URI(WIDE) "|" RELATIVE(WIDE)},
    {"uri-template",
     "([a-zA-Z0-9._~!$&()*+,;=:@/?#-]|%" HEX "{2}|\\{[+#./;?&]?" VARIABLE "(," VARIABLE ")*\\})*"},
    {"json-pointer", POINTER},
    {"relative-json-pointer", "(0|[1-9][0-9]*)(#|" POINTER ")"},
    {"regex", PIECES(GROUP(PIECES(GROUP(PIECES("")))))},
};

const char *format_pattern(const char *name)
{
    for (size_t i = 0; i < LS_COUNT(formats); i++)
        if (strcmp(formats[i][0], name) == 0)
            return formats[i][1];
    return NULL;
}
