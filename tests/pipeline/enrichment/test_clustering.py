import pytest

from claimwatch.pipeline.enrichment.clustering import cluster_texts


@pytest.mark.parametrize(
    "texts",
    [
        ["댐이 무너져서 마을이 침수되었다", "시장님은 오늘 사임을 발표했다", "댐이 무너져 마을은 침수되었습니다"],
        ["ទំនប់បានបាក់ហើយភូមិត្រូវលិចទឹក", "អភិបាលក្រុងលាលែងពីតំណែង", "ភូមិត្រូវលិចទឹកព្រោះទំនប់បានបាក់"],
    ],
    ids=["Hangul", "Khmer"],
)
def test_unspaced_scripts_are_compared_by_character_pairs(texts):
    assert cluster_texts(texts) == [0, 1, 0]
