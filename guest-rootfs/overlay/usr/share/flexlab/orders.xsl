<?xml version="1.0"?>
<!-- Work for Xalan-C, which stands in for SPEC's Xalan: an invoice for each order, over and over. -->
<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">
  <xsl:output method="html"/>
  <xsl:key name="by-customer" match="order" use="@customer"/>

  <xsl:template match="/">
    <html>
      <xsl:for-each select="orders/order">
        <xsl:apply-templates select="key('by-customer', @customer)">
          <xsl:sort select="sum(line/@price)" data-type="number"/>
        </xsl:apply-templates>
      </xsl:for-each>
    </html>
  </xsl:template>

  <xsl:template match="order">
    <table id="order-{@id}">
      <caption><xsl:value-of select="translate(@customer, 'c', 'C')"/></caption>
      <xsl:apply-templates select="line[@price &gt; 1.5]"/>
      <tr><td><xsl:value-of select="round(sum(line/@price) * 120) div 100"/></td></tr>
    </table>
  </xsl:template>

  <xsl:template match="line">
    <tr>
      <xsl:if test="position() mod 2"><xsl:attribute name="class">odd</xsl:attribute></xsl:if>
      <td><xsl:value-of select="concat(position(), '. ', substring-after(@item, 'i'))"/></td>
      <td><xsl:value-of select="@price"/></td>
    </tr>
  </xsl:template>
</xsl:stylesheet>
