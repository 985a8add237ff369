"""The jars that the broker loads: path in a Maven repository -> SHA-256.

These are the runtime dependencies of `org.apache.kafka:kafka_2.13`, with slf4j-simple in place of log4j-core, which
is slower to start, and without YAML support. docs/local-stack.md describes how to upgrade them.
"""

VERSION = "4.3.2"

JARS = {
    "at/yawk/lz4/lz4-java/1.11.4/lz4-java-1.11.4.jar": (
        "58c8e0b813960d2a248e050c353baea73139b48a2ffc55382d42c69707e17325"
    ),
    "com/dynatrace/hash4j/hash4j/0.22.0/hash4j-0.22.0.jar": (
        "23028a3fd006e530bf495f551083208187cafd8f80624d048eba56442f16a50e"
    ),
    "com/fasterxml/jackson/core/jackson-annotations/2.21/jackson-annotations-2.21.jar": (
        "53ca085f4a150f703f49e1aabd935bd03b43e1ea3d55d135438292af22cef56b"
    ),
    "com/fasterxml/jackson/core/jackson-core/2.21.7/jackson-core-2.21.7.jar": (
        "8c5623b98f32d5f7e1287ff61ed50e08ab7b11381e991fff89327faabba42261"
    ),
    "com/fasterxml/jackson/core/jackson-databind/2.21.7/jackson-databind-2.21.7.jar": (
        "1290c2795e93e8a6861a6c4d9ff0d844d32f5ea178362cb2721edf5561e828b1"
    ),
    "com/fasterxml/jackson/dataformat/jackson-dataformat-csv/2.21.7/jackson-dataformat-csv-2.21.7.jar": (
        "588050148497158cabdc05c0ae3a7e123194a486b8c62745778fc6239f9b085e"
    ),
    "com/fasterxml/jackson/datatype/jackson-datatype-jdk8/2.21.7/jackson-datatype-jdk8-2.21.7.jar": (
        "b8f62f98363ed9aa259b3a479a64fcbe7e081158a8bec6733972e900d12f4e47"
    ),
    "com/github/ben-manes/caffeine/caffeine/3.2.0/caffeine-3.2.0.jar": (
        "ec411dfdf0c03f25218648ce89861630b71680e5858a9a7278ebac8e55cab3d7"
    ),
    "com/github/luben/zstd-jni/1.5.6-10/zstd-jni-1.5.6-10.jar": (
        "b6c3237e24b8252a5a9c3a0e1ae30ef8f323412e74bd358548b7a9e527d676df"
    ),
    "com/google/re2j/re2j/1.8/re2j-1.8.jar": ("7b52c72156dd7f98b3237a5b35c1d34fba381b21048c89208913ad80a45dfbd7"),
    "com/typesafe/scala-logging/scala-logging_2.13/3.9.6/scala-logging_2.13-3.9.6.jar": (
        "0ad0c3f4d89d538b3b6c300158555e266aa69cf1b5f6522aba8b5bad238eb994"
    ),
    "com/yammer/metrics/metrics-core/2.2.0/metrics-core-2.2.0.jar": (
        "6b7a14a6f34c10f8683f7b5e2f39df0f07b58c7dff0e468ebbc713905c46979c"
    ),
    "commons-beanutils/commons-beanutils/1.11.0/commons-beanutils-1.11.0.jar": (
        "9e44ba68ec9a3f21286fa2a8bbb003b735c0f69101bb43144b79f4f8aaa74709"
    ),
    "commons-collections/commons-collections/3.2.2/commons-collections-3.2.2.jar": (
        "eeeae917917144a68a741d4c0dff66aa5c5c5fd85593ff217bced3fc8ca783b8"
    ),
    "commons-digester/commons-digester/2.1/commons-digester-2.1.jar": (
        "e0b2b980a84fc6533c5ce291f1917b32c507f62bcad64198fff44368c2196a3d"
    ),
    "commons-logging/commons-logging/1.3.5/commons-logging-1.3.5.jar": (
        "6d7a744e4027649fbb50895df9497d109f98c766a637062fe8d2eabbb3140ba4"
    ),
    "commons-validator/commons-validator/1.10.1/commons-validator-1.10.1.jar": (
        "ed74711a78d793ca37f6075e4a1e93d107233dfd20d0bb17e32bad88d38e56aa"
    ),
    "net/sf/jopt-simple/jopt-simple/5.0.4/jopt-simple-5.0.4.jar": (
        "df26cc58f235f477db07f753ba5a3ab243ebe5789d9f89ecf68dd62ea9a66c28"
    ),
    "net/sourceforge/argparse4j/argparse4j/0.7.0/argparse4j-0.7.0.jar": (
        "65ceb669d88f63306c680f8088bbf765bbca72d288a61a03703000076c3d3f56"
    ),
    "org/apache/kafka/kafka-clients/4.3.2/kafka-clients-4.3.2.jar": (
        "edaf0818414a61a98d1d2e58d6966be8c9f780cef6ded2ffbab10dd841b2bfb8"
    ),
    "org/apache/kafka/kafka-coordinator-common/4.3.2/kafka-coordinator-common-4.3.2.jar": (
        "9ca6fa79d515136710679627bf116046fea06477dfadd5150d6419357de3fd93"
    ),
    "org/apache/kafka/kafka-group-coordinator/4.3.2/kafka-group-coordinator-4.3.2.jar": (
        "fdf2d82bc2962d24b808d78d974cef2dfe86458d1b5e8ff30b12bbd32ea61120"
    ),
    "org/apache/kafka/kafka-group-coordinator-api/4.3.2/kafka-group-coordinator-api-4.3.2.jar": (
        "3811074351b8b21fa882a106108dca3d272b92b23963d7dee292ce8aa13f45c0"
    ),
    "org/apache/kafka/kafka-metadata/4.3.2/kafka-metadata-4.3.2.jar": (
        "fa94bb57d04361ea2f0575784318eeb6168d8ef8f0d0cedf68f4dc4ac13c55b8"
    ),
    "org/apache/kafka/kafka-raft/4.3.2/kafka-raft-4.3.2.jar": (
        "61fa68d45830b0b7200f4e2983cd745eb68a30c7ca1f389cd9766dc82b8416d0"
    ),
    "org/apache/kafka/kafka-server/4.3.2/kafka-server-4.3.2.jar": (
        "a71a5c0770c97b4c59a3c4141d9832b1f26a5ad76c3c607f8f9448d504620af8"
    ),
    "org/apache/kafka/kafka-server-common/4.3.2/kafka-server-common-4.3.2.jar": (
        "ec86cf76cf11ec6d1fbf243311e30670c05fe16a4258d5e1a56597a2dbef08be"
    ),
    "org/apache/kafka/kafka-share-coordinator/4.3.2/kafka-share-coordinator-4.3.2.jar": (
        "66ac08e97ea2d4e0004ef9fa588dd9d544cd14e2519277d8b8037f9a59aabf10"
    ),
    "org/apache/kafka/kafka-storage/4.3.2/kafka-storage-4.3.2.jar": (
        "6b0db79bf43bd3f13f5aed06d9bdc7f7297bca032157de9e02e38b2a2bdc34fc"
    ),
    "org/apache/kafka/kafka-storage-api/4.3.2/kafka-storage-api-4.3.2.jar": (
        "5c692ffd932830c27651c0d0a7f2dc6cdc9f0a9fbf786ac6a4bc0780b525388b"
    ),
    "org/apache/kafka/kafka-tools-api/4.3.2/kafka-tools-api-4.3.2.jar": (
        "7496057e0484381c024e0254d31297f4c23fa556cab4111e989583eecfe48c25"
    ),
    "org/apache/kafka/kafka-transaction-coordinator/4.3.2/kafka-transaction-coordinator-4.3.2.jar": (
        "45c232f594fefe246e62b92d13cc434a7541cc1f2b4f6adc58674887586c5346"
    ),
    "org/apache/kafka/kafka_2.13/4.3.2/kafka_2.13-4.3.2.jar": (
        "15ca3e7de125540d24b01b92af8e2cd94240a7c06875190a81610b260ca8eba7"
    ),
    "org/apache/logging/log4j/log4j-api/2.25.5/log4j-api-2.25.5.jar": (
        "64777f73ea0b3104c04eb82befbdccc30a425a19e83ad06cb2f93aa303511863"
    ),
    "org/bitbucket/b_c/jose4j/0.9.6/jose4j-0.9.6.jar": (
        "7314af50cde9c99e8eaf43eee617a23edcc6bb43036221064355094999d837ef"
    ),
    "org/hdrhistogram/HdrHistogram/2.2.2/HdrHistogram-2.2.2.jar": (
        "22d1d4316c4ec13a68b559e98c8256d69071593731da96136640f864fa14fad8"
    ),
    "org/pcollections/pcollections/4.0.2/pcollections-4.0.2.jar": (
        "2bbeef5797a241300c4f7513cd546239629ed7deda4fc0c31df90bb95f5f13ef"
    ),
    "org/scala-lang/scala-library/2.13.18/scala-library-2.13.18.jar": (
        "4e85d96ff7bc7dc627985523c3541b9917aaa08e956391380c42db21a2c4e5a0"
    ),
    "org/scala-lang/scala-reflect/2.13.18/scala-reflect-2.13.18.jar": (
        "6935ff1982b2ac93d695f15aa66921be2f602921277afe002f018fd8c7d6e29b"
    ),
    "org/slf4j/slf4j-api/1.7.36/slf4j-api-1.7.36.jar": (
        "d3ef575e3e4979678dc01bf1dcce51021493b4d11fb7f1be8ad982877c16a1c0"
    ),
    "org/slf4j/slf4j-simple/1.7.36/slf4j-simple-1.7.36.jar": (
        "2f39bed943d624dfa8f4102d0571283a10870b6aa36f197a8a506f147010c10f"
    ),
    "org/xerial/snappy/snappy-java/1.1.10.11/snappy-java-1.1.10.11.jar": (
        "58d245ec749fc608ecb175e934a16f2840442c5742aed91002cfd4cb9c6c7aee"
    ),
}
